"""Example programs for `fuzz`, one for each client library. The product never imports them.

Each takes as its last argument a URL (HTTP+SSE if its path ends in /sse) or a program to start
for stdio. It lists the resources, subscribes to all, reads each, and reads again whatever is
reported updated. It prints each text as one line {"uri","text"}, exits 0 once a text contains
"status: reviewed", and exits 3 when its library reports an error.
"""
