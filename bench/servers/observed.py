"""Our own command, under limits, with a way to look inside.

The first argument is a JSON object. Its `RLIMIT_` members are limits of the process, and the
others replace constants, such as `wire.steps.STALL_SECONDS`. Each line on stdin is answered
with a census on stderr.
"""

import asyncio
import functools
import gc
import importlib
import json
import resource
import sys
import threading

from mcp_sub_server.cli.main import main

_CACHE = type(functools.lru_cache(print))


def answer_census():
    for _ in sys.stdin:
        gc.unfreeze()
        for cache in [each for each in gc.get_objects() if type(each) is _CACHE]:
            if cache.cache_info().maxsize:  # then its filling up is no leak
                cache.cache_clear()
        gc.collect()
        tasks = sum(type(each) is asyncio.Task and not each.done() for each in gc.get_objects())
        print(f"census {tasks} {sys.getallocatedblocks()}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    for name, value in json.loads(sys.argv.pop(1)).items():
        if name.startswith("RLIMIT_"):
            resource.setrlimit(getattr(resource, name), (value, value))
        else:
            module, _, constant = f"mcp_sub_server.{name}".rpartition(".")
            getattr(importlib.import_module(module), constant)
            setattr(sys.modules[module], constant, value)
    threading.Thread(target=answer_census, daemon=True).start()
    main()
