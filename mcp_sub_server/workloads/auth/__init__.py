"""The `auth` workload: a client signs in, and then calls a tool while its tokens come and go."""
