"""How servers on the MCP SDKs answer a client. docs/results/servers.md has the method."""
