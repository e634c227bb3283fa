"""The three ways to carry messages: Streamable HTTP, HTTP+SSE and stdio."""
