"""A run as a protected server, with a test authorization server of its own. It protects nothing.

    401 -> protected resource metadata -> its own metadata -> /register -> /authorize -> /token

`endpoints.py` has the HTTP side: which URL is what, and the check of each MCP request's token.
`grants.py` has OAuth's own rules, and the clients, codes and tokens that have been issued.
`settings.py` has what can differ from run to run.

Each response follows an `oauth/...` event in the trace. The trace hides every code, token and
secret, so the events call them by labels such as `refresh-2`.
"""
