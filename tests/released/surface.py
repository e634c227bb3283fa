"""The names that docs/stability.md promises, as JSON: python -m tests.released.surface"""

import dataclasses
import inspect
import json

import click

from mcp_sub_server import client, pytest_plugin, testing
from mcp_sub_server.app import ServerSettings
from mcp_sub_server.cli.main import COMMANDS, commands
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.workloads.catalogue import CASES

_OF_TESTING = ("Control", "ControlError", "RunControl", "serving")


def _parameters(function):
    return [
        f"{it.name} (keyword)" if it.kind is it.KEYWORD_ONLY else it.name
        for it in inspect.signature(function).parameters.values()
        if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)
    ]


def _python_names():
    exported = {f"client.{name}": getattr(client, name) for name in client.__all__}
    exported |= {f"testing.{name}": getattr(testing, name) for name in _OF_TESTING}
    exported |= {"ServerSettings": ServerSettings, "RunSettings": RunSettings}
    names = {f"fixture {it}": [] for it in vars(pytest_plugin) if it.startswith("mcp_")}
    for name, value in exported.items():
        names[name] = _parameters(value) if inspect.isfunction(value) else []
        if not inspect.isclass(value):
            continue
        if dataclasses.is_dataclass(value):
            names |= {f"{name}.{it.name}": [] for it in dataclasses.fields(value)}
        for member, its in inspect.getmembers(value):
            is_method = inspect.isfunction(its)
            if (is_method and member == "__init__") or (
                not member.startswith("_") and not hasattr(Exception, member)
            ):
                names[f"{name}.{member}"] = _parameters(its) if is_method else []
    return names


def _flags():
    context = click.Context(commands)
    return [
        f"{name} {word}"
        for name in COMMANDS
        for parameter in commands.get_command(context, name).params
        if isinstance(parameter, click.Option)
        for word in filter(None, (*parameter.opts, *parameter.secondary_opts, parameter.envvar))
    ]


def surface():
    return {
        "flags": _flags(),
        "cases": list(CASES),
        "rules": list(RULES),
        "python": _python_names(),
    }


if __name__ == "__main__":
    print(json.dumps(surface(), indent=1))
