"""Example programs for `fuzz`, for each client library. The product never imports them.

Each takes as its last argument a URL (HTTP+SSE if its path ends in /sse) or a program to start
for stdio. It exits 0 once a text contains "status: reviewed", and 3 when it gives up.

A follower is for the `subscribe` workload. It lists the resources, subscribes to all, reads each,
and reads again whatever is reported updated. It prints each text as one line {"uri", "text"}.

A caller (*_caller.*) is for the `tools` workload. It lists the tools and prints {"tools": names},
then calls get_review_status up to six times, and prints {"text"} or {"error"} for each call.

Both print {"warning"} when the library reports an error to a callback and goes on. Their first
line is {"library", "version", "runtime"}, which tells the reports what was tested.
"""
