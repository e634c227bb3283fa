"""A caller on our own client: python reference_caller.py [OPTIONS] URL-OR-PROGRAM"""

from mcp_sub_server.workloads.common.program import accept_defaults, main
from mcp_sub_server.workloads.tools.client import call_until_reviewed

if __name__ == "__main__":
    main(call_until_reviewed, on_elicitation=accept_defaults)
