"""How messages travel: Streamable HTTP in both eras, HTTP+SSE, and stdio.

MCP's own rules are in `streamable.py`, `streamable_legacy.py`, `resumable.py`, `http_sse.py` and
`stdio.py`. The rest is what any careful server needs. Over HTTP, a `Connection` carries one
`Exchange` after another, and each writes its response as `steps.py` to a `Wire`.
"""
