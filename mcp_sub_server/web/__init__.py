"""What the server offers besides MCP: the control API and the viewer."""
