"""What real servers answered in the survey (docs/results/servers.md), as faults.

`scripts/survey-servers` writes answers.json. It groups the answers to each *question*, such as
"http/probe", into *behaviours*, such as "400-text", and keeps one server's answer for each.
"""

import re
from collections import defaultdict
from pathlib import Path

import orjson

from mcp_sub_server.faults.kinds import Delimit, HoldOpen, Instead, Respond
from mcp_sub_server.faults.rewrite import Fault

_FILE = Path(__file__).with_name("answers.json")
_QUESTIONS = orjson.loads(_FILE.read_bytes())["questions"]


def servers_with(questions: str, behaviours: str) -> tuple[str, ...]:
    """Those that answer such a question with such a behaviour. Both are regular expressions."""
    setups: dict[str, set[str]] = defaultdict(set)
    for question in filter(re.compile(questions).fullmatch, _QUESTIONS):
        seen = _QUESTIONS[question]["behaviours"]
        for name in filter(re.compile(behaviours).fullmatch, seen):
            for server, own in seen[name]["servers"].items():
                setups[server].update(own)
    marked = (server + " (stateless)" * (own == {"stateless"}) for server, own in setups.items())
    return tuple(sorted(marked))


def replay(question: str, behaviour: str) -> tuple[Fault, ...]:
    """The recorded status, Content-Type, Allow, framing and body, with the request's id and method.

    A session id is left out. The Python SDK 1 gives one out even with a refusal, and then accepts
    it, which our server would not.
    """
    answer = _QUESTIONS[question]["behaviours"][behaviour]["answer"]
    text = answer["body"].replace("{{id}}", "${quoted id}").replace("survey/unknown", "${method}")
    body = text.replace("{{session}}", "0").encode()
    if "status" not in answer:
        return (Instead(body.removesuffix(b"\n")),)
    media_type, allowed = (answer["headers"].get(name, "") for name in ("content-type", "allow"))
    return (
        Respond(answer["status"], media_type, body, {"Allow": allowed} if allowed else {}),
        *[Delimit("chunked")] * (answer["framing"] == "chunked"),
        *[HoldOpen()] * (answer["end"] == "open"),
    )
