"""How messages travel: Streamable HTTP in both eras, HTTP+SSE, and stdio.

`http.py` routes an HTTP request, and makes an `Exchange` of it and its response. MCP's own rules
are in `streamable.py`, `resumable.py`, `http_sse.py` and `stdio.py`.
"""
