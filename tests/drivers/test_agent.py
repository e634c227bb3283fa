import pytest

from mcp_sub_server.drivers import profiles
from mcp_sub_server.drivers.agent import AgentDriver
from mcp_sub_server.drivers.process import Exit
from mcp_sub_server.workloads.catalogue import WORKLOADS
from mcp_sub_server.workloads.common import model
from tests.drivers.fakes import agent_profile, call_tools
from tests.support.scripted_tools import REFUSAL, TOOL, result, serving, status

PENDING, REVIEWED = status("pending"), status("reviewed")


async def run(profile, *answers, **listing):
    with serving(*answers, **listing) as (url, arguments):
        return *await call_tools(AgentDriver.named(profile), url), arguments


@pytest.mark.parametrize("api", ["chat", "responses", "messages", "gemini"])
async def test_each_result_that_reaches_the_model_is_one_line(api, tmp_path):
    can_mark_errors = api in ("messages", "gemini")
    pattern = "" if can_mark_errors else "error_pattern = '^The call failed'"
    answers = result(PENDING, "more"), REFUSAL, result(PENDING, isError=True), result(REVIEWED)
    ending, lines, arguments = await run(agent_profile(tmp_path, f"--api {api}", pattern), *answers)
    assert lines == [
        {"tools": ["review__other", f"review__{TOOL}"]},
        {"text": f"{PENDING} more"},
        {"error": "The call failed: KeyError('result')"},
        {"text": PENDING},
        {"text": REVIEWED},
    ]
    assert (ending, arguments) == (Exit(0), [{"depth": 1}] * 4)


async def test_a_saved_result_is_read_only_from_the_agents_own_folder(tmp_path):
    profile = agent_profile(tmp_path, more="saved_pattern = '^Saved to (.+)'")
    with profiles.scratch_folder() as folder:
        (tmp_path / "mcp-agent-demo").mkdir()
        paths = tmp_path / "mcp-agent-demo/users.txt", folder / "missing.txt", folder / "result.txt"
        for path in paths[::2]:
            path.write_bytes(REVIEWED.encode())
        told = [f"Saved to {path}" for path in paths]
        ending, lines, _ = await run(profile, *map(result, told))
    assert (ending, [line["text"] for line in lines[1:]]) == (Exit(0), [*told[:2], REVIEWED])


async def test_six_calls_without_the_review_are_a_clean_stop(tmp_path):
    ending, _, arguments = await run(agent_profile(tmp_path))
    assert (ending, len(arguments)) == (Exit(3), 6)


async def test_an_error_that_quotes_the_reviewed_text_is_no_success(tmp_path):
    quoting = result(f"cannot parse {REVIEWED!r}", isError=True)
    ending, lines, _ = await run(agent_profile(tmp_path), quoting)
    assert (ending, lines[1].keys()) == (Exit(3), {"error"})


@pytest.mark.parametrize(("defect", "code"), [("dies-on-error", 1), ("exits-on-error", 3)])
async def test_exit_1_is_a_crash_only_with_a_stack_trace(defect, code, tmp_path):
    ending, lines, _ = await run(agent_profile(tmp_path, f"--defect {defect}"), result(PENDING))
    assert (ending, lines[1:]) == (Exit(code), [{"text": PENDING}])


async def test_a_tool_that_is_never_offered_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(model, "_WAIT_SECONDS", 0)
    ending, lines, _ = await run(agent_profile(tmp_path), names=["other"])
    assert ending == Exit(3)
    assert lines == [
        *[{"tools": ["review__other"]}] * 4,
        {"error": f"the agent did not offer {TOOL} to its model"},
    ]


@pytest.mark.parametrize(
    ("text", "transport", "workload", "cause"),
    [
        ("", "streamable-http", "subscribe", "cannot run the subscribe workload"),
        ("", "http+sse", "tools", "not http+sse"),
        ("", "stdio", "tools", "no [stdio] table"),
        ("install = 'get it'", "streamable-http", "tools", "not installed: get it"),
        ("model = false", "streamable-http", "tools", "has no model"),
    ],
)
def test_what_cannot_be_run_is_refused_first(text, transport, workload, cause, tmp_path):
    path = tmp_path / "a.toml"
    path.write_text("format = 1\ncommand = ['no-such-cli', '{url}', '{model_url}']\n" + text)
    assert cause in AgentDriver.named(str(path)).problem(transport, WORKLOADS[workload].task)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("error_pattern = '('", "no regular expression"),
        ("saved_pattern = 'saved'", "needs a group"),
        ("[stdio]", "nothing uses {program}"),
        ("[stdio.connect]\n'../a' = '{program}'", "must be below"),
    ],
)
def test_a_wrong_key_for_fuzzing_is_named(text, cause, tmp_path):
    path = tmp_path / "a.toml"
    path.write_text("format = 1\ncommand = ['a', '{url}', '{model_url}']\n" + text)
    with pytest.raises(profiles.ProfileError, match=cause):
        profiles.load(path)


@pytest.mark.parametrize("name", [it for it in profiles.BUILT_IN if it != "control"])
def test_over_stdio_a_built_in_profile_names_the_program_and_no_url(name, tmp_path):
    profiles.find(name).stdio.prepare(tmp_path, "/a b/server", "http://model")
    text = "".join(path.read_text("utf-8") for path in tmp_path.rglob("*") if path.is_file())
    assert text.count('"/a b/server"') == 1
    assert "{program}" not in text
