"""Signing in to a server, as the specification's Authorization chapter describes.

    401 -> discovery -> registration -> the user's browser -> a code -> tokens -> the request again

`authorizer.py` decides when to refresh a token and when to sign in. `discovery.py` finds the
authorization server, `grants.py` makes the requests to it, and `browser.py` sends the user there.
"""
