"""Correct clients pass the cases of the `auth` workload, and each case catches a seeded defect."""

import asyncio
from contextlib import nullcontext
from dataclasses import replace

import pytest

from mcp_sub_server.adapters.reference import Connected
from mcp_sub_server.app import open_runner
from mcp_sub_server.grading.evidence import Habits
from mcp_sub_server.runner.runner import Subject
from mcp_sub_server.trace import records as trace
from mcp_sub_server.workloads.catalogue import CASES, WORKLOADS, judge_of
from tests.support.adapters import InProcess, fuzz, verdicts
from tests.workloads.auth.plain import seeded

AUTH = WORKLOADS["auth"]
pytestmark = pytest.mark.timeout(600)

# Each defect of plain.py, with the cases that are meant for it. A case with no mark gives it a
# fail, one with ~ tolerated, and one with ! fragile. With ? the client never meets the case's
# later fault, which is inconclusive.
CAUGHT_BY = {
    "ignores-the-challenge": "challenge/names-metadata discovery/named-before-well-known",
    "minds-case": "challenge/lower-case challenge/upper-case-names token/lower-case-type",
    "splits-at-commas": "challenge/no-spaces challenge/comma-in-value challenge/bare-values"
    " challenge/spaces-around-equals ~challenge/bare-url",
    "takes-the-first-match": "challenge/escaped-quotes challenge/similar-name",
    "takes-the-last-match": "challenge/other-scheme-last token/unknown-parameter",
    "needs-bearer-first": "challenge/basic-first challenge/token68-first challenge/second-header",
    "reads-one-header": "challenge/first-header",
    "needs-json-errors": "challenge/page challenge/no-body discovery/missing-as-page"
    " ~discovery/missing-as-403 ~discovery/missing-as-200",
    "needs-named-metadata": "~challenge/no-header discovery/well-known-root ~expiry/bare-challenge",
    "looks-only-at-the-root": "discovery/well-known-path discovery/path-before-root",
    "trims-its-url": "discovery/server-at-root discovery/server-with-slash"
    " ~discovery/server-with-query",
    "compares-urls-as-text": "~discovery/resource-without-slash",
    "takes-the-last-issuer": "~discovery/two-issuers",
    "needs-resource-metadata": "~discovery/no-resource-metadata discovery/no-metadata",
    "appends-the-well-known-path": "discovery/issuer-with-slash discovery/issuer-with-path"
    " discovery/issuer-with-path-and-slash discovery/openid discovery/openid-inserted"
    " discovery/openid-appended",
    "assumes-the-endpoints": "~discovery/endpoints-elsewhere",
    "always-adds-a-question-mark": "discovery/endpoint-with-query",
    "rejects-unknown-members": "discovery/unknown-members registration/unknown-members"
    " token/unknown-members",
    "rejects-null": "~discovery/null-members ~registration/empty-members ~token/null-members",
    "needs-optional-members": "discovery/few-members token/few-members expiry/no-refresh-token"
    " expiry/unannounced",
    "takes-the-first-pkce-method": "discovery/unknown-values trust/plain-pkce",
    "trusts-any-resource": "trust/resource-elsewhere trust/resource-next-door",
    "compares-by-prefix": "trust/resource-is-prefix",
    "trusts-any-issuer": "trust/issuer-elsewhere",
    "normalizes": "trust/issuer-with-slash trust/iss-with-slash trust/iss-in-upper-case",
    "assumes-pkce": "trust/no-pkce trust/no-pkce-openid",
    "ignores-state": "~trust/wrong-state ~trust/no-state",
    "ignores-iss": "trust/wrong-iss trust/no-iss trust/wrong-iss-unpromised",
    "needs-iss": "token/no-iss",
    "reads-the-error-first": "trust/error-with-wrong-iss",
    "follows-redirects-with-credentials": "trust/call-redirected ~trust/refresh-redirected",
    "sends-its-token-everywhere": "trust/issuer-apart",
    "keeps-credentials-for-any-issuer": "trust/issuer-changes",
    "refreshes-at-the-old-issuer": "trust/issuer-changes",
    "discovers-only-once": "~trust/issuer-changes ?expiry/metadata-unavailable",
    "always-basic": "registration/public ~registration/secret-post registration/known-public"
    " registration/known-secret-post registration/metadata-document",
    "always-post": "~registration/secret-basic ~registration/default-method"
    " registration/known-secret-basic",
    "does-not-encode": "~registration/secret-with-plus token/plus-and-slash",
    "needs-201": "~registration/status-200",
    "keeps-its-registration": "~registration/forgotten",
    "loses-errors": "!registration/refused !registration/not-offered !token/denied"
    " !token/code-refused",
    "compares-the-whole-media-type": "token/charset",
    "keeps-expiry-in-32-bits": "token/long-life",
    "subtracts-a-minute": "token/short-life ~token/life-as-string",
    "trusts-any-200": "~token/unknown-type ~token/error-with-200",
    "signs-in-only-once": "expiry/between-calls ~expiry/before-first-use"
    " ~scope/step-up-then-revoked",
    "never-refreshes": "~expiry/between-calls ~expiry/during-handshake ~scope/step-up-then-expiry"
    " ?expiry/refresh-response-lost ?expiry/revoked-as-403 ?trust/refresh-redirected",
    "refreshes-at-the-server": "expiry/issuer-with-path",
    "keeps-the-first-refresh-token": "expiry/rotation",
    "loses-its-refresh-token": "~expiry/no-new-refresh-token",
    "has-no-lock": "~expiry/calls-at-once ~expiry/calls-at-once-lenient ~expiry/revoked-at-once"
    " ~scope/step-up-at-once",
    "takes-a-late-401-for-the-new-token": "~expiry/late-challenge",
    "cancels-its-refresh": "~expiry/call-cancelled",
    "renews-only-for-calls": "expiry/stream-stays expiry/stream-ends ~expiry/stream-ends-revoked",
    "drops-tokens-on-any-error": "~expiry/refresh-gets-503 ~expiry/refresh-gets-page"
    " ~expiry/refresh-gets-429 ~expiry/refresh-dropped ~expiry/metadata-unavailable"
    " ~expiry/stream-ends-refresh-fails ~scope/step-up-denied",
    "keeps-a-dead-refresh-token": "expiry/revoked ~expiry/refresh-response-lost",
    "knows-only-invalid-grant": "~expiry/revoked-as-invalid-request ~expiry/revoked-as-403",
    "never-gives-up": "!expiry/never-accepted",
    "limits-only-each-request": "~expiry/never-accepted !scope/never-granted",
    "signs-in-to-close": "~expiry/before-closing",
    "asks-for-all-scopes": "scope/challenge-differs ~scope/challenge-is-narrower",
    "ignores-scopes-supported": "~scope/from-metadata",
    "refreshes-for-more-scope": "~scope/step-up",
    "never-steps-up": "?scope/step-up-denied ?scope/never-granted",
    "forgets-earlier-scopes": "~scope/step-up-keeps-scopes",
    "signs-in-on-any-403": "~scope/plain-403",
}
REASONS = {
    ("needs-bearer-first", "challenge/basic-first"): "never fetched the metadata that the",
    ("splits-at-commas", "challenge/spaces-around-equals"): "never fetched the metadata that the",
    ("loses-errors", "!token/denied"): "after the 401 nor reported an error",
    ("never-refreshes", "?expiry/revoked-as-403"): "would have to refresh its token",
    ("discovers-only-once", "?expiry/metadata-unavailable"): "metadata again",
    ("never-steps-up", "?scope/never-granted"): "would have to begin a step-up",
}
GRADES = {"~": "tolerated", "!": "fragile", "?": "inconclusive"}
# Odd, but correct.
HABITS = {
    "refreshes-before-each-call": "expiry/rotation expiry/calls-at-once"
    " expiry/no-new-refresh-token",
    "never-refreshes": "expiry/revoked-at-once",  # whose later trigger only slows a refresh
    "registers-each-time": "scope/step-up expiry/revoked trust/issuer-changes",
}


def newest(case):
    return case.revisions[-1].name


async def traces_of(trials, deadline=5, offers_all=False):
    """Each trial is a class in place of `Connected`, a case and a revision."""
    busy = asyncio.Semaphore(12)
    async with open_runner(deadline, jobs=36) as runner:
        drivers = {connected: InProcess(connected=connected) for connected, _, _ in trials}

        async def one(connected, case, revision):
            only = None if offers_all else revision
            subject = Subject("", drivers[connected], "streamable-http", AUTH, only)
            # A client that cannot get in spends its run in the pauses between its calls.
            async with nullcontext() if case.expected.fails == "for good" else busy:
                return await runner.run(replace(subject, habits=Habits(revision=revision)), case)

        return await asyncio.gather(*(one(*trial) for trial in trials))


def complaint(records, grade):
    judge = judge_of(records)
    found = judge.verdict()
    if found.grade == grade and not (grade == "pass" and judge.findings):
        return ""
    return f"{judge.case.id} in {judge.revision}: {found.grade}: {found.reason} {judge.findings}\n"


async def test_our_own_client_passes_each_case():
    """The eras take turns, but a subscription differs so much between them that it gets both."""
    trials = [
        (Connected, case, revision.name)
        for at, case in enumerate(AUTH.cases)
        for revision in (case.revisions[-2:] if case.needs else [case.revisions[-2:][-(at % 2)]])
    ]
    assert not "".join(complaint(records, "pass") for records in await traces_of(trials))


async def test_other_correct_clients_are_not_accused():
    trials = [(seeded("", newest(case)), case, newest(case)) for case in AUTH.cases]
    for habit, ids in HABITS.items():
        cases = map(CASES.get, ids.split())
        trials += [(seeded(habit, newest(case)), case, newest(case)) for case in cases]
    assert not "".join(complaint(records, "pass") for records in await traces_of(trials))


async def test_each_defect_gets_its_grade_and_each_case_catches_one():
    marked = [(defect, word) for defect, words in CAUGHT_BY.items() for word in words.split()]
    cases = [CASES[word.lstrip("~!?")] for _, word in marked]
    catching = {word.lstrip("~!") for _, word in marked if not word.startswith("?")}
    assert catching == {case.id for case in AUTH.cases}
    trials = [
        (seeded(defect, newest(case)), case, newest(case))
        for (defect, _), case in zip(marked, cases, strict=True)
    ]
    found = list(zip(marked, await traces_of(trials), strict=True))
    complaints = {
        (defect, word): said
        for (defect, word), records in found
        if (said := complaint(records, GRADES.get(word[0], "fail")))
    }
    assert not "".join(f"{key}: {said}" for key, said in complaints.items())
    traces = dict(found)
    for key, words in REASONS.items():
        assert words in judge_of(traces[key]).verdict().reason
    for judge in map(judge_of, traces.values()):
        if not judge.finished():
            assert judge.verdict().outcome != "recovered", judge.case.id


async def test_a_request_in_an_older_revision_does_not_take_the_fault_out_of_a_sign_in():
    ids = [
        ("probes-first", "challenge/similar-name"),
        ("probes-first", "token/denied"),
        ("tries-initialize", "trust/wrong-iss"),
    ]
    trials = [(seeded(name, "2026-07-28"), CASES[id_], "2026-07-28") for name, id_ in ids]
    traces = await traces_of(trials, offers_all=True)
    assert not "".join(complaint(records, "pass") for records in traces)


async def test_a_saved_trace_gives_the_same_verdict_and_holds_no_credential():
    ids = {
        "sends-its-token-everywhere": "trust/issuer-apart",
        "has-no-lock": "expiry/calls-at-once",
    }
    trials = [(seeded(name, "2026-07-28"), CASES[id_], "2026-07-28") for name, id_ in ids.items()]
    leak, race = await traces_of(trials)
    assert "sent access-1 to the second origin" in judge_of(leak).verdict().reason
    assert "it used one refresh token twice" in judge_of(race).verdict().reason
    for records in (leak, race):
        saved = trace.dump("run", records).decode()
        assert "tk_" not in saved
        assert judge_of(trace.load(saved)["run"]).verdict() == judge_of(records).verdict()


async def test_a_client_that_was_refused_a_refresh_may_begin_again_with_no_token():
    case, revision = CASES["expiry/revoked"], "2025-11-25"
    [records] = await traces_of([(seeded("begins-again", revision), case, revision)])
    refused = judge_of(records).events("oauth/challenge")
    assert [each.fields.get("presented") for each in refused] == [None, "access-1", None]
    assert not complaint(records, "pass")


async def test_a_client_that_backs_off_from_a_failed_refresh_is_not_accused():
    case, revision = CASES["expiry/refresh-gets-503"], "2026-07-28"
    [records] = await traces_of([(seeded("backs-off-for-long", revision), case, revision)])
    assert not complaint(records, "inconclusive")


async def test_an_agent_that_waits_after_an_error_with_a_wrong_iss_does_not_pass():
    case, revision = CASES["trust/error-with-wrong-iss"], "2026-07-28"
    [records] = await traces_of([(seeded("loses-errors", revision), case, revision)], deadline=0.5)
    judge = judge_of(records)
    assert (judge.verdict().grade, judge.verdict().outcome) == ("pass", "hung")
    judge.habits = replace(judge.habits, driver="agent")
    assert judge.verdict().grade == "inconclusive"


async def test_a_library_without_oauth_is_inconclusive_and_its_control_run_is_no_failure():
    class WithoutOAuth(Connected):
        def new_client(self, server):
            return super().new_client(server, oauth=None)

    suite = await fuzz(["expiry/rotation"], "auth", InProcess(connected=WithoutOAuth))
    found = verdicts(suite)["expiry/rotation"]
    assert (found.grade, bool(suite.control_failure)) == ("inconclusive", False)
    assert "has no OAuth" in found.reason


async def test_an_adapter_that_takes_no_client_id_is_not_blamed():
    class Basic(Connected):
        def __init__(self, command, write):
            super().__init__({name: command[name] for name in ("client", "url")}, write)

    ids = ["registration/known-secret-basic", "registration/metadata-document"]
    found = verdicts(await fuzz(ids, "auth", InProcess(connected=Basic))).values()
    assert [(each.grade, "adapter's connect" in each.reason) for each in found] == [
        ("inconclusive", True)
    ] * 2
