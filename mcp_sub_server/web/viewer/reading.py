"""All that the page shows of one trace, kept up to date as the trace grows.

A `Reading` is given each record once, with what the rule engine has made of it, and again only if
a later record changes that. The page says which record it saw last, and gets the rows and the
clients that have changed since. So a refresh costs the same however long the trace is.
"""

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from mcp_sub_server.probe import levels
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.rules.clients import Clients, TracedClient, events
from mcp_sub_server.rules.decoder import Recent
from mcp_sub_server.rules.engine import check_trace
from mcp_sub_server.rules.messages import CheckedMessage
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.server.store import base
from mcp_sub_server.trace.records import Record
from mcp_sub_server.trace.redaction import redact_value
from mcp_sub_server.web.viewer.clients import Checklist, ClientSummary
from mcp_sub_server.web.viewer.rows import row
from mcp_sub_server.web.viewer.streams import RecordLinks
from mcp_sub_server.web.viewer.subscriptions import Subscriptions
from mcp_sub_server.web.viewer.totals import ServerState, Share, Totals, is_refusal, taps_answer
from mcp_sub_server.web.viewer.verdict import case_and_verdict, finding_of

MAX_CLIENTS = 2000

# The tap and the readers of logs record bytes, but not what a server made of them.
_OUR_SERVERS_EVENTS = (*levels.SERVED, "client", "refused", "probe/start", "trial/watched")


def read(records: Sequence[Record], checks: Sequence[CheckedMessage] | None = None) -> Json:
    """For a trace that is complete. `checks` are its messages, if the caller has them already."""
    by_record: dict[int, list[CheckedMessage]] = {}
    for checked in check_trace(records) if checks is None else checks:
        by_record.setdefault(checked.message.record, []).append(checked)
    reading = TraceReading()
    reading.add(records, by_record)
    return reading.since(None)


@dataclass(slots=True)
class _KeptRecord:
    record: Record
    checks: Sequence[CheckedMessage]
    share: Share
    links: Json
    client: TracedClient | None


class TraceReading:
    def __init__(self) -> None:
        self.last = 0
        self._entries: OrderedDict[int, _KeptRecord] = OrderedDict()
        self._size = 0
        self._forgotten_until = 0
        # A row's number -> that of the last record when the row changed. The latest change is last.
        self._amended: Recent[int, int] = Recent(base.MAX_TRACE_RECORDS)

        self._links = RecordLinks()
        self._totals = Totals()
        self._server = ServerState()
        self._clients = Clients()
        self._summaries: Recent[TracedClient, ClientSummary] = Recent(MAX_CLIENTS)
        # A wire and a method -> the newest such request.
        self._requests: Recent[tuple[int, object], int] = Recent()
        # A probe has one client, whose output belongs to no wire.
        self._of_probe: Checklist | None = None

        self._revision: str | None = None
        self._of_our_server = self._is_a_log = self._has_trial = False
        self._has_served_review = self._has_served_others = False
        self._injected_case: str | None = None
        self._reset_at = 0

    def add(self, records: Sequence[Record], checks: Mapping[int, list[CheckedMessage]]) -> None:
        """`checks` has the messages of the new records, and of earlier ones that have changed."""
        self._of_our_server |= bool(events(records, *_OUR_SERVERS_EVENTS))
        self._links.raw_is_injected = self._of_our_server
        self.last = records[-1].n if records else self.last
        for n in sorted(n for n in checks if n in self._entries):
            self._amend(self._entries[n], checks[n])
        for record in records:
            self._take(record, checks.get(record.n, []))

    def forget_oldest(self) -> None:
        """Keep no more rows than a live trace does. The summary remembers what the rest showed."""
        while len(self._entries) > base.MAX_TRACE_RECORDS or self._size > base.MAX_TRACE_BYTES:
            self._forgotten_until, entry = self._entries.popitem(last=False)
            self._size -= _size(entry.record)

    def _take(self, record: Record, checks: Sequence[CheckedMessage]) -> None:
        self._note_context(record)
        client = self._clients.owner_of(record, [checked.message for checked in checks])
        links = self._links.of(record, checks, by_tap=taps_answer(record) is not None)
        if possible := self._clients.possible_owners.get(record.wire):
            links["possible_clients"] = sorted(each.first for each in possible)
        entry = self._entries[record.n] = _KeptRecord(
            record, checks, Share.of(checks), links, client
        )
        self._size += _size(record)
        self._totals.add(record.n, entry.share)
        self._server.take(record, checks, by_tap="by_tap" in links)
        for other in self._clients.also_changed:
            self._changed(other)
        if client and record.kind in ("request", "in"):
            self._start_over_if_reset(client, record)
        self._take_messages(entry, checks)
        request = self._requests.get((record.wire, str(record.fields.get("event"))))
        if self._of_probe:
            self._of_probe.add(record, request)
        if client:
            summary = self._changed(client)
            summary.subscriptions.take_record(record)
            if self._of_probe:
                summary.checklist = self._of_probe
            else:
                summary.checklist.add(record, request)

    def _note_context(self, record: Record) -> None:
        fields, event = record.fields, record.fields.get("event")
        self._is_a_log |= "captured" in fields
        self._has_trial |= event == "trial"
        if record.kind == "gap":
            self._totals.has_gap = True
            for client in list(self._summaries):
                self._changed(client).is_incomplete = True
        elif record.kind == "fault":
            self._injected_case = fields["case"]
        elif event == "run/reset":
            self._reset_at = record.n
        elif event == "probe/start":
            self._of_probe = Checklist(record.n, window=math.inf)
        elif event == "resources/read":
            self._has_served_review |= fields.get("uri") == URI
            self._has_served_others |= fields.get("uri") != URI

    def _start_over_if_reset(self, client: TracedClient, record: Record) -> None:
        summary = self._changed(client)
        if summary.checklist.since < self._reset_at:
            summary.checklist, summary.subscriptions = Checklist(record.n), Subscriptions(client)
            summary.is_incomplete = False

    def _take_messages(self, entry: _KeptRecord, checks: Sequence[CheckedMessage]) -> None:
        for checked in checks:
            message, revision = checked.message, checked.revision
            self._revision = revision.name if revision else self._revision
            self._totals.refused += is_refusal(checked) and "by_tap" not in entry.links
            if message.is_request:
                self._requests[message.wire, message.method] = message.record
            if entry.client:
                summary = self._changed(entry.client.same_as or entry.client)
                summary.subscriptions.take_message(checked)
                if revision and not checked.assumed:
                    summary.revision = revision.name

    def _changed(self, client: TracedClient) -> ClientSummary:
        if (summary := self._summaries.get(client)) is None:
            summary = ClientSummary(client)
            began_in_a_gap = self._totals.has_gap and not client.began_with_handshake
            summary.is_incomplete = began_in_a_gap or self._is_a_log
        summary.changed_at = self.last
        self._summaries[client] = summary
        return summary

    def _amend(self, entry: _KeptRecord, checks: list[CheckedMessage]) -> None:
        # An engine that was replaced has checked the kept records again, and knows less of them
        # than the first one did. But only the new engine can see an awaited message arrive.
        is_second_opinion = entry.checks and checks[0].message is not entry.checks[0].message
        if is_second_opinion and not any(checked.notes for checked in entry.checks):
            return
        n = entry.record.n
        self._take_messages(entry, checks[len(entry.checks) :])  # a body may end with its wire
        self._totals.remove(n, entry.share)
        entry.checks, entry.share = checks, Share.of(checks)
        self._totals.add(n, entry.share)
        self._amended[n] = self.last

    def since(self, after: int | None) -> Json:
        """What a page lacks that has seen the record `after`. With None, all that is kept."""
        whole = after is None or not self._forgotten_until <= after <= self.last
        seen = -math.inf if whole or after is None else after
        numbers = set(takewhile(lambda n: n > seen, reversed(self._entries)))
        numbers.update(takewhile(lambda n: self._amended[n] > seen, reversed(self._amended)))
        entries = [self._entries[n] for n in sorted(numbers) if n in self._entries]
        rows = [row(gap, [], {}, None) for gap in self._forgotten() if whole]
        rows += [row(each.record, each.checks, each.links, each.client) for each in entries]
        changed = takewhile(lambda each: each.changed_at > seen, reversed(self._summaries.values()))
        summary = {**self._summary(), "clients": [each.to_json() for each in changed]}
        return {"rows": rows, "whole": whole, "last": self.last, **redact_value(summary)}

    def _forgotten(self) -> list[Record]:
        """A gap in the place of the rows that are no longer kept, if there are any."""
        if not (self._forgotten_until and self._entries):
            return []
        time = next(iter(self._entries.values())).record.time
        return [Record(self._forgotten_until, time, "gap", 0, {"dropped": self._forgotten_until})]

    def _summary(self) -> Json:
        trial: Json = {"case": self._injected_case, "verdict": None}
        if self._has_trial or (self._injected_case and self._totals.has_gap):
            kept = (entry.record for entry in self._entries.values())
            trial = case_and_verdict([*self._forgotten(), *kept])  # a judge reads the whole trace
        findings = self._totals.findings()
        findings += finding_of(trial["verdict"], findings, self._revision)
        # A trace does not name its scenario, but only another scenario serves other URIs alone.
        may_be_review = self._has_served_review or not self._has_served_others
        return {
            "revision": self._revision,
            "of_our_server": self._of_our_server,
            "is_review": self._of_our_server and not trial["case"] and may_be_review,
            **trial,
            "findings": findings,
            "checked": self._totals.counts(),
            "cited": [n for each in (*findings, trial["verdict"]) if each for n in each["records"]],
            "server": None if self._of_our_server or self._is_a_log else self._server.to_json(),
            "reset_at": self._reset_at,
            "blank_checklist": Checklist(0).to_json(),
        }


def _size(record: Record) -> int:
    return len(record.data) + int(record.fields.get("head_bytes", 0))
