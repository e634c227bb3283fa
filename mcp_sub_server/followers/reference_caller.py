"""A caller on our own client: python reference_caller.py [OPTIONS] URL-OR-PROGRAM"""

import json
import platform

from mcp_sub_server import __version__
from mcp_sub_server.workloads.common.program import accept_defaults, main
from mcp_sub_server.workloads.tools.client import call_until_reviewed

if __name__ == "__main__":
    runtime = f"Python {platform.python_version()}"
    print(json.dumps({"library": "mcp-sub-server", "version": __version__, "runtime": runtime}))
    main(call_until_reviewed, on_elicitation=accept_defaults)
