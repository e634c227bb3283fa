"""A follower on our own client: python reference.py [OPTIONS] URL-OR-PROGRAM"""

from mcp_sub_server.workloads.common.program import main
from mcp_sub_server.workloads.subscribe.client import follow_until_reviewed

if __name__ == "__main__":
    main(follow_until_reviewed)
