"""Task boards that tools change, so that a client can provoke each kind of notification."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, unquote

from mcp_sub_server.protocol.changes import (
    PromptsListChanged,
    ResourcesListChanged,
    ToolsListChanged,
)
from mcp_sub_server.server.scenarios.base import (
    BY_URI,
    Contents,
    Context,
    Draft,
    Failure,
    Prompt,
    Resource,
    Scenario,
    State,
    Template,
    Tool,
)

MAX_BOARDS = 200
MAX_TASKS = 50
MAX_COMMENTS = 20  # the newest are kept

Arguments = dict[str, Any]


def _uri(board: str, task: str | None = None) -> str:
    uri = f"board://{quote(board, safe='')}"
    return uri if task is None else f"{uri}/tasks/{quote(task, safe='')}"


def _new_board(tasks: Sequence[str]) -> State:
    # A list, since a JSON object need not keep its order.
    fresh = [{"name": name, "done": False, "comments": [], "version": 1} for name in tasks]
    return {"version": 1, "tasks": fresh}


def _line(task: State) -> str:
    return f"[{'x' if task['done'] else ' '}] {task['name']}"


def _board(state: State, name: str) -> State:
    if name not in state["boards"]:
        raise Failure(f"there is no board named {name!r}")
    board: State = state["boards"][name]
    return board


def _task(board: State, name: str) -> State:
    tasks: list[State] = board["tasks"]
    for task in tasks:
        if task["name"] == name:
            return task
    raise Failure(f"there is no task named {name!r}")


async def _complete_task(context: Context, arguments: Arguments) -> str:
    def edit(draft: Draft) -> None:
        board = _board(draft.state, arguments["board"])
        _task(board, arguments["task"])["done"] = True
        board["version"] += 1
        draft.updated(_uri(arguments["board"]), board["version"])

    await context.edit(edit)
    return f"{arguments['task']}: done"


async def _comment_on_task(context: Context, arguments: Arguments) -> str:
    def edit(draft: Draft) -> None:
        task = _task(_board(draft.state, arguments["board"]), arguments["task"])
        task["comments"] = [*task["comments"], arguments["comment"]][-MAX_COMMENTS:]
        task["version"] += 1
        draft.updated(_uri(arguments["board"], arguments["task"]), task["version"])

    await context.edit(edit)
    return f"{arguments['task']}: comment added"


def _announce_added_or_removed(draft: Draft, name: str, board: State, version_step: int) -> None:
    """A board's tasks are added and removed with it, and may have their own subscribers."""
    draft.updated(_uri(name), board["version"] + version_step)
    for task in board["tasks"]:
        draft.updated(_uri(name, task["name"]), task["version"] + version_step)
    draft.changes.append(ResourcesListChanged())


async def _add_board(context: Context, arguments: Arguments) -> str:
    name = arguments["board"]

    def edit(draft: Draft) -> None:
        boards = draft.state["boards"]
        if name in boards:
            raise Failure(f"there is already a board named {name!r}")
        if len(boards) >= MAX_BOARDS:
            raise Failure(f"too many boards: the limit is {MAX_BOARDS}")
        boards[name] = _new_board(arguments.get("tasks", ()))
        _announce_added_or_removed(draft, name, boards[name], 0)

    await context.edit(edit)
    return f"{_uri(name)}: added"


async def _remove_board(context: Context, arguments: Arguments) -> str:
    name = arguments["board"]

    def edit(draft: Draft) -> None:
        _announce_added_or_removed(draft, name, _board(draft.state, name), 1)
        del draft.state["boards"][name]

    await context.edit(edit)
    return f"{_uri(name)}: removed"


async def _enable_reports(context: Context, arguments: Arguments) -> str:
    def edit(draft: Draft) -> None:
        draft.state["reports"] = True
        draft.changes += [ToolsListChanged(), PromptsListChanged()]

    await context.edit(edit)
    return "reports are enabled"


async def _sprint_report(context: Context, arguments: Arguments) -> str:
    boards = (await context.state())["boards"].values()
    tasks = [task for board in boards for task in board["tasks"]]
    return f"{sum(task['done'] for task in tasks)} of {len(tasks)} tasks done"


async def _summarize_board(context: Context, arguments: dict[str, str]) -> str:
    tasks = _board(await context.state(), arguments["board"])["tasks"]
    return "\n".join(["Summarize the progress on this board:", *map(_line, tasks)])


_NAME = {"type": "string", "minLength": 1, "maxLength": 100}


def _takes(*required: str, **others: Any) -> dict[str, Any]:
    properties = dict.fromkeys(required, _NAME) | others
    return {"type": "object", "properties": properties, "required": list(required)}


_TOOLS = (
    Tool("complete_task", "Mark a task as done.", _complete_task, _takes("board", "task")),
    Tool(
        "comment_on_task",
        "Add a comment to a task.",
        _comment_on_task,
        _takes("board", "task", "comment", comment={"type": "string", "maxLength": 500}),
    ),
    Tool(
        "add_board",
        "Add a board.",
        _add_board,
        _takes(
            "board",
            tasks={"type": "array", "items": _NAME, "maxItems": MAX_TASKS, "uniqueItems": True},
        ),
    ),
    Tool("remove_board", "Remove a board.", _remove_board, _takes("board")),
    Tool("enable_reports", "Add the sprint_report tool and a prompt.", _enable_reports),
)
_REPORT = Tool("sprint_report", "Count the finished tasks.", _sprint_report, read_only=True)
_SUMMARY = Prompt(
    "summarize_board", "Ask for a summary of a board.", _summarize_board, {"board": "Its name."}
)


class Board(Scenario):
    offers = {"tools": True, "prompts": True}  # noqa: RUF012

    def initial(self) -> State:
        return {"boards": {"sprint": _new_board(["design", "build", "ship"])}, "reports": False}

    def resources(self, state: State) -> Sequence[Resource]:
        return sorted((Resource(_uri(name), name) for name in state["boards"]), key=BY_URI)

    def templates(self) -> Sequence[Template]:
        return (Template("board://{name}", "board", description="A board's tasks, one a line."),)

    async def read(self, state: State, uri: str) -> Contents | None:
        if not uri.startswith("board://"):
            return None
        name, is_task, task_name = uri.removeprefix("board://").partition("/tasks/")
        try:
            board = _board(state, unquote(name))
            if not is_task:
                return Contents("\n".join(map(_line, board["tasks"])), version=board["version"])
            task = _task(board, unquote(task_name))
        except Failure:
            return None
        # Only comments: completing a task announces the board, so it must not change this too.
        lines = [task["name"], *(f"- {comment}" for comment in task["comments"])]
        return Contents("\n".join(lines), version=task["version"])

    def tools(self, state: State) -> Sequence[Tool]:
        return (*_TOOLS, _REPORT) if state["reports"] else _TOOLS

    def prompts(self, state: State) -> Sequence[Prompt]:
        return (_SUMMARY,) if state["reports"] else ()
