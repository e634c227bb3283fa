"""A follower on our own client: python reference.py [OPTIONS] URL-OR-PROGRAM"""

import json
import platform

from mcp_sub_server import __version__
from mcp_sub_server.workloads.common.program import main
from mcp_sub_server.workloads.subscribe.client import follow_until_reviewed

if __name__ == "__main__":
    runtime = f"Python {platform.python_version()}"
    print(json.dumps({"library": "mcp-sub-server", "version": __version__, "runtime": runtime}))
    main(follow_until_reviewed)
