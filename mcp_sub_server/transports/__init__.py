"""How messages travel: Streamable HTTP in both eras, HTTP+SSE, and stdio."""
