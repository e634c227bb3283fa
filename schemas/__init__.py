"""This project's JSON Schemas for MCP, installed as `mcp_sub_server.schemas`. See README.md."""
