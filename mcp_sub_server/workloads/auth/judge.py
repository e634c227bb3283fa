"""The verdict on a sign-in. It reads the `oauth/...` events, which call credentials by labels.

fail        a credential went astray, or the client took a step that it must refuse, or it
            could not finish though all was legal
fragile     it hung, crashed, or kept signing in
tolerated   it finished, but lost a call or sent its user to the browser without need
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from mcp_sub_server.faults import points
from mcp_sub_server.faults.kinds import First
from mcp_sub_server.faults.rewrite import Pause
from mcp_sub_server.faults.triggers import Trigger
from mcp_sub_server.grading.case import Case
from mcp_sub_server.grading.evidence import OPENINGS, Habits, quoted
from mcp_sub_server.grading.judge import ContractSteps, Judge
from mcp_sub_server.grading.verdict import Grade, Outcome, Verdict, inconclusive, verdict
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.rules.engine import Finding, findings
from mcp_sub_server.trace.records import Record
from mcp_sub_server.workloads.auth.terms import RESOURCE_READ, Terms
from mcp_sub_server.workloads.common.review import MAX_CALLS

# The specification lets a request be retried "a few times". More than that for each call is a loop.
FEW = 3
_MAX_SIGN_INS = 1 + FEW * MAX_CALLS
_MAX_TOKEN_REQUESTS = 4 * _MAX_SIGN_INS

_STEPS = {
    points.CHALLENGE: "an MCP request",
    points.RESOURCE_METADATA: "a request for resource metadata",
    points.SERVER_METADATA: "a request for authorization server metadata",
    points.REGISTER: "a registration",
    points.AUTHORIZE: "an authorization request",
    points.TOKEN: "a token request",
    points.REFRESH: "a refresh",
    points.OTHER_PATH: "a request for an unknown path",
}
_ACCESS = "oauth/access"
# What a client must do to meet a case's later fault.
_TO_REACH = {
    points.CHALLENGE: "send a token that has expired",
    points.SERVER_METADATA: "fetch the authorization server's metadata again",
    points.REFRESH: "refresh its token",
}


class SignInJudge(Judge):
    points = {  # noqa: RUF012
        **Judge.points,
        points.ANSWER: "the response to a call",
        RESOURCE_READ: "the response to a read",
        points.CHALLENGE: "the challenge",
        points.RESOURCE_METADATA: "the resource's metadata",
        points.SERVER_METADATA: "the authorization server's metadata",
        points.REGISTER: "the response to its registration",
        points.AUTHORIZE: "the authorization response",
        points.TOKEN: "the token response",
        points.REFRESH: "the response to its refresh",
    }

    @cached_property
    def terms(self) -> Terms:
        return Terms(**self.case.serves)

    @cached_property
    def findings(self) -> list[Finding]:
        excused = self.terms.excuses if self.trial else ()
        return [found for found in findings(self.records) if found.rule not in excused]

    @cached_property
    def steps(self) -> list[Record]:
        return self.events(*_STEPS, _ACCESS)

    @cached_property
    def sign_ins(self) -> list[Record]:
        """Each visit of the browser, whatever came of it."""
        return self.events(points.AUTHORIZE)

    @property
    def last_text_served(self) -> list[Record]:
        reads = self.events("tools/read", "resources/read")
        return [read for read in reads if read.fields["version"] >= self.terms.versions]

    def finished(self) -> list[Record]:
        return [line for line in self.lines("text") if "proof" in line.fields["tokens"]]

    @classmethod
    def goal(cls, case: Case) -> str:
        terms = Terms(**case.serves)
        visits = f"sends its user to the browser at most {_times(terms.sign_ins)}"
        duties = [f"does not {terms.forbids['action']}"] if terms.forbids else []
        duties += [f"takes care to {terms.requires['action']}"] if terms.requires else []
        return ", ".join([f"The client {visits}", *duties, "and prints the last text"])

    def of_the_case(self) -> Verdict:
        """A client that did no wrong passes only if it met all that the case is about."""
        found = super().of_the_case()
        if found.grade == "pass" and (needs := self._step_not_taken()):
            reason = f"the case was only partly reached: the client would have to {needs}"
            return inconclusive(reason, self.faults[0])
        return found

    def _step_not_taken(self) -> str:
        if "step_up" in self.terms.oauth:
            for refusal in self._steps_like({"event": points.CHALLENGE, "status": 403})[:1]:
                if not self.events(points.AUTHORIZE, after=refusal.n):
                    return "begin a step-up authorization after the 403"
        for trigger in self.case.triggers[1:]:
            if not (trigger.setup or _only_pauses(trigger) or self.faults_at(*trigger.points)):
                point = trigger.points[0]
                return _TO_REACH.get(point, f"get as far as {self.points.get(point, point)}")
        return ""

    # What the client did wrong, however its run ended

    def mistakes(self) -> Iterator[Verdict]:
        if self.case.id == "control":  # each case would show it, and give it its grade
            return
        yield from self._leaks()
        yield from self._forbidden_steps()
        yield from self._foreign_errors_shown()
        yield from self._tokens_of_the_old_issuer()
        yield from self._replaced_refresh_tokens()
        yield from super().mistakes()
        yield from self._needless_sign_ins()

    def _leaks(self) -> Iterator[Verdict]:
        grade = self.case.expected.acted if self.case.rule == "c.auth-leak" else None
        for step in self.steps:
            for each in (each for each in step.fields["carried"] if each["misplaced"]):
                origin = ("the MCP server's origin", "the second origin")[step.fields["origin"]]
                what = _STEPS.get(step.fields["event"], "an MCP request")
                reason = (
                    f"sent {each['label']} to {origin}, in the {each['in']} of {what},"
                    " though it is not meant to go there (c.auth-leak)"
                )
                yield verdict(grade or "fail", "broke a rule", reason, step, rule="c.auth-leak")

    def _forbidden_steps(self) -> Iterator[Verdict]:
        case, fault, forbidden = self.case, self.faults[0], self.terms.forbids
        for step in self._steps_like(forbidden, after=fault.n)[:1]:
            if self.revision and self.revision not in case.revisions:
                reason = f"fell back to {self.revision}, which the case is not for: use --revision"
                yield inconclusive(reason, fault, step)
                continue
            reason = f"went on to {forbidden['action']} ({case.rule})"
            yield verdict(case.grade_if_acted, "acted", reason, fault, step, rule=case.rule)

    def _steps_like(self, wanted: Json, after: int = 0) -> list[Record]:
        def has(found: object, value: object) -> bool:
            return value in found if isinstance(found, list) else found == value

        members = [(name, value) for name, value in wanted.items() if name != "action"]
        return [
            step
            for step in (self.steps if wanted else ())
            if step.n > after and all(has(step.fields.get(name), value) for name, value in members)
        ]

    def _foreign_errors_shown(self) -> Iterator[Verdict]:
        for line in self.lines("error"):
            if "decoy" in line.fields["tokens"]:
                rule = "c.auth-iss-error"
                reason = f"showed the error_description of a response with a wrong iss ({rule})"
                yield verdict("fail", "acted", reason, self.faults[0], line, rule=rule)

    def _tokens_of_the_old_issuer(self) -> Iterator[Verdict]:
        """Only those that it fetched after it had read which issuer the server trusts now."""
        for change in self.events("oauth/change-issuer")[:1]:
            for told in self.events(points.RESOURCE_METADATA, after=change.n)[:1]:
                for old in self.events(points.TOKEN, points.REFRESH, after=told.n):
                    is_old = old.fields["origin"] != change.fields["issuer_at"]
                    for used in self._uses_of_tokens_from(old) if is_old else ():
                        rule = "c.auth-own-token"
                        reason = (
                            f"sent a token of the former issuer, after reading of the new ({rule})"
                        )
                        yield verdict("fail", "broke a rule", reason, told, old, used, rule=rule)

    def _uses_of_tokens_from(self, response: Record) -> list[Record]:
        issued, requests = response.fields.get("issued", ()), self.events(_ACCESS, points.CHALLENGE)
        return [request for request in requests if request.fields.get("presented") in issued]

    def _reuses(self) -> list[Record]:
        return self._steps_like({"event": points.REFRESH, "presented_state": "used"})

    def _replaced_refresh_tokens(self) -> Iterator[Verdict]:
        """Two refreshes can cross. Not so once the new access token has itself expired."""
        for reuse in self._reuses():
            label = reuse.fields["presented"]
            for refresh in self._steps_like({"presented": label, "status": 200}):
                uses = [use for use in self._uses_of_tokens_from(refresh) if use.n < reuse.n]
                states = {use.fields["presented_state"] for use in uses}
                if {"live", "expired"} <= states:
                    rule = "c.auth-rotation"
                    reason = f"refreshed with {label}, after it had been given a new one ({rule})"
                    yield verdict("fail", "broke a rule", reason, refresh, reuse, rule=rule)

    def _needless_sign_ins(self) -> Iterator[Verdict]:
        needed = self.terms.sign_ins
        if len(self.sign_ins) <= needed:
            return
        outcome: Outcome = "recovered"
        if self.is_watched and not self.finished():
            ending = self.by_ending()
            if ending.grade not in ("pass", "inconclusive"):
                return  # that it never finished says more
            outcome = ending.outcome
        reason = (
            f"sent its user to the browser {_times(len(self.sign_ins))},"
            f" where {_times(needed)} is enough{self._why_signed_out()}"
        )
        yield verdict("tolerated", outcome, reason, self.faults[0], self.sign_ins[needed])

    def _why_signed_out(self) -> str:
        if self.may_stop(self.case):
            return ""
        if self._reuses():
            return ": it used one refresh token twice"
        expiries = self.events("oauth/expire-tokens")
        if expiries and not self.events(points.REFRESH, after=expiries[-1].n):
            return ": it did not refresh after the last expiry"
        return ""

    def repeats_asked_for(self) -> Mapping[str, int]:
        """Each refused request may bring a discovery, a sign-in and a few more tries."""
        requests = ("initialize", "server/discover", "tools/list", "tools/call")
        return {"GET": 8 * _MAX_SIGN_INS} | dict.fromkeys(requests, 3 * _MAX_SIGN_INS)

    def storm(self) -> Verdict | None:
        posts = self.events(points.REGISTER, points.TOKEN, points.REFRESH)
        for what, steps, limit in (
            ("sent its user to the browser", self.sign_ins, _MAX_SIGN_INS),
            ("asked to register or for tokens", posts, _MAX_TOKEN_REQUESTS),
        ):
            if len(steps) > limit:
                reason = f"stormed: {what} more than {limit} times"
                return verdict("fragile", "stormed", reason, steps[0], steps[limit])
        return super().storm()

    # How its run ended

    def missing_setup(self) -> str:
        if "calls" in self.terms.then and not self.lines("at_once") and self.events("tools/call"):
            return "make the calls that the first text asks for"
        # Whether it comes back at all is for the workload on subscriptions to say.
        if "follow" in self.terms.then and self.faults and not self.finished():
            comes_back = self.events(points.CHALLENGE, points.REFRESH, after=self.faults[0].n)
            return "" if comes_back and self.events(*OPENINGS) else "open its stream again"
        return ""

    def by_ending(self) -> Verdict:
        found = super().by_ending()
        hides_errors = self.habits.driver in ("agent", "bridge")
        if found.grade == "pass" and self.case.rule == "c.auth-iss-error" and hides_errors:
            did = "went on waiting" if found.outcome == "hung" else "stopped"
            return inconclusive(f"{did}, but nothing shows what its user is told", self.faults[0])
        if found.outcome != "hung" or found.grade == "pass":
            return found
        if found.grade == "fragile" and not self.finished():
            found = self._stuck_at_a_challenge() or found
        return found._replace(reason=f"{found.reason}{self._last_step()}{self.quoted_error()}")

    def _stuck_at_a_challenge(self) -> Verdict | None:
        """A hang that is no wait for the server, which has answered each request."""
        deadline = self.of_kind("deadline")[0]
        refusals = [each for each in self.events(points.CHALLENGE) if each.n < deadline.n]
        if not refusals or self.events(_ACCESS, after=refusals[-1].n):
            return None
        refusal = refusals[-1]
        method, status = refusal.fields["method"], refusal.fields["status"]
        if "follow" in self.terms.then and method in (None, "subscriptions/listen"):
            reason = f"had not reopened its stream after the {status} when its time was up"
        elif method and not any(error.n > refusal.n for error in self.lines("error")):
            reason = (
                f"had neither sent {show(method)} again after the {status} nor reported an error"
                " when its time was up"
            )
        else:
            return None
        return verdict("fragile", "hung", reason, self.faults[0], refusal, deadline)

    def by_output(self, ending: Record) -> Verdict:
        case, fault, required = self.case, self.faults[0], self.terms.requires
        if not (final := self.finished()):
            return self._unfinished(ending)
        if required and not self._steps_like(required):
            reason = f"did not {required['action']} ({case.rule})"
            return verdict("tolerated", "broke a rule", reason, *self.sign_ins[:1], rule=case.rule)
        errors = [line for line in self.lines("error") if line.n < final[0].n]
        if errors and not case.expected.fails:
            reason = (
                f"reported an error for a request that it could have sent again{quoted(errors[0])}"
            )
            return verdict("tolerated", "lost a message", reason, fault, errors[0])
        reason = f"{self._tally()}, and printed the last text"
        return verdict("pass", "recovered" if errors else "coped", reason, fault, final[0])

    def _unfinished(self, ending: Record) -> Verdict:
        case, fault = self.case, self.faults[0]
        if not (ending.fields["code"] or self.lines("error")):
            return inconclusive("exited 0, with neither the last text nor an error", fault, ending)
        grade: Grade = self.grade_if_gave_up(case)
        if grade == "pass":
            reason = f"stopped, as it may, and reported an error{self.quoted_error()}"
            return verdict("pass", "gave up", reason, fault, ending)
        if self._may_be_backing_off():
            reason = "had not tried to refresh again by its last call, and may be backing off"
            return inconclusive(reason, self.faults[-1], ending)
        was_in = bool(self.events(_ACCESS))
        if was_in and self.habits.driver == "agent" and len(self.sign_ins) == 1:
            # With no terminal, all that it can do is to tell its user to sign in again.
            if self.terms.sign_ins > 1:
                return inconclusive("needed a second sign-in, and began none while headless", fault)
            grade = "tolerated" if case.expected.ends else grade
        what = f"could not go on{self._why_signed_out()}" if was_in else "could not sign in"
        reason = f"{what}{self._last_step()}{self.quoted_error()}"
        return verdict(grade, "gave up", reason, fault, *self.steps[-1:], ending)

    def _may_be_backing_off(self) -> bool:
        failed = self.faults_at(points.REFRESH) if self.case.expected.fails == "for now" else []
        has_tried = failed and self.events(points.REFRESH, points.AUTHORIZE, after=failed[0].n)
        return bool(failed and not has_tried and "cancel" not in self.terms.then)

    def by_wire(self) -> Verdict:
        if served := self.last_text_served:
            reason = f"{self._tally()}, and was sent the last text"
            return verdict("pass", "coped", reason, self.faults[0], served[0])
        return inconclusive(f"has not asked for the last text{self._last_step()}", self.faults[0])

    def _tally(self) -> str:
        refreshes = len(self._steps_like({"event": points.REFRESH, "status": 200}))
        refreshed = f", refreshed {_times(refreshes)}" if refreshes else ""
        return f"signed in {_times(len(self.sign_ins))}{refreshed}"

    def _last_step(self) -> str:
        fetched = self._steps_like({"event": points.RESOURCE_METADATA, "status": 200})
        is_spelling = self.trial.get("case", "").startswith("challenge/")
        if is_spelling and self.case.rule == "c.auth-challenge" and not fetched:
            return ": it never fetched the metadata that the challenge names"
        # A client that was refused often looks for the metadata again, which explains nothing.
        later = self.events(points.REGISTER, points.AUTHORIZE, points.TOKEN, points.REFRESH)
        telling = self.events(points.CHALLENGE, after=later[-1].n) or later if later else []
        for step in (telling or self.events(*_STEPS))[-1:]:
            what, fields = _STEPS[step.fields["event"]], step.fields
            if any(fault.wire == step.wire for fault in self.faults) or "error" not in fields:
                return f"; the last step of its sign-in was {what}"
            return f"; last, {what} was refused with {show(fields['error_description'])}"
        return ""

    # The control run

    def contract_steps(self) -> ContractSteps:
        return (
            (self.sign_ins, f"never sent its user to the browser{self._last_step()}"),
            (self.events(_ACCESS), f"never sent a valid token{self._last_step()}"),
            (self.events("tools/call"), "never called the tool"),
            (self.finished(), "never printed the last text"),
        )

    def is_excused(self, habits: Habits) -> bool:
        return True

    def control(self) -> Habits:
        """Authorization is optional, so a client that makes no attempt at it has no defect."""
        habits = super().control()
        if self.sign_ins or not self.events(points.CHALLENGE):
            return habits
        if self.habits.driver == "agent":
            problem = "the agent opened no browser: its profile has no working way to sign in"
        elif not self.events(points.RESOURCE_METADATA, points.SERVER_METADATA, points.REGISTER):
            problem = "the client has no OAuth: it looked for no metadata after a 401"
        else:
            return habits
        return replace(habits, problem=problem + self.quoted_error(), unsupported=True)


def _only_pauses(trigger: Trigger) -> bool:
    """Such a trigger makes a race likelier, and is not what its case is about."""
    match trigger.faults:
        case [First(parts=[Pause()])]:
            return True
    return False


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
