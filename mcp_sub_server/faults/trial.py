"""The scenario of a run with a case. The scheduler moves it on."""

from collections.abc import Sequence

from mcp_sub_server.faults.case import Case
from mcp_sub_server.faults.story import FINAL, FIRST, Story
from mcp_sub_server.scenarios.base import Contents, Draft, Resource, Scenario, State


class Trial(Scenario):
    def __init__(self, case: Case) -> None:
        self.case = case

    def initial(self) -> State:
        return {
            "version": FINAL if self.case.no_updates else FIRST,
            "nonce": "",
            # The newest version that was read, that a subscriber read, and that was printed.
            "read": 0,
            "read_by_subscriber": 0,
            "printed": 0,
            # How often the first version was read.
            "first_reads": 0,
            # When each trigger first fired.
            "fired": {},
        }

    def story(self, state: State) -> Story:
        return Story(self.case.uri, state["nonce"], self.case.text)

    def resources(self, state: State) -> Sequence[Resource]:
        return (Resource(self.case.uri, "Review Status"),)

    async def read(self, state: State, uri: str) -> Contents | None:
        story = self.story(state)
        if uri in (story.uri, story.part_uri):
            return Contents(story.text(state["version"]), version=state["version"])
        if uri in (story.decoy_uri, story.stranger_uri):
            return Contents(story.decoy_text, version=0)
        if uri.startswith(f"{story.uri}/line/"):  # what a flood names
            return Contents("a line", version=0)
        return None

    def on_due(self, draft: Draft) -> None:
        if draft.state["version"] < FINAL:
            draft.state["version"] += 1
            draft.updated(self.case.uri, draft.state["version"])
