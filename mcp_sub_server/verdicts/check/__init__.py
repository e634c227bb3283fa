"""The logic of `mcp-sub-server check`: captured bytes in, a judgement of each message out."""
