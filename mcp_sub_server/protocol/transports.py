"""The names of the transports, as options, results and traces spell them."""

STREAMABLE, HTTP_SSE, STDIO = TRANSPORTS = ("streamable-http", "http+sse", "stdio")
