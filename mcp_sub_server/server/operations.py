"""What a test can do to a run from outside, through the control API or through a case."""

from mcp_sub_server.server.run import Run
from mcp_sub_server.server.subscriptions.streams import Ending


async def advance(run: Run) -> None:
    """Take the scenario's next timed step now."""
    for scope in await run.state.scopes():
        await run.state.advance(scope)


async def end_streams(run: Run, how: Ending) -> None:
    await run.store.signal({"to": "streams", "how": how})


async def expire_sessions(run: Run) -> int:
    sessions = await run.store.sessions()
    for session in sessions:
        await run.store.end_session(session.id, "expired")
    return len(sessions)


async def reset(run: Run) -> None:
    await end_streams(run, "result")
    await expire_sessions(run)
    await run.state.reset()
    await run.store.forget_claims()
    run.recorder.event("run/reset")
