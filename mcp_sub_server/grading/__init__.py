"""Cases, and the part of their grading that every workload shares.

A `Case` says what is sent and what is expected. `Evidence` is the trace of one run of a case. A
`Judge` turns that into a `Verdict`: the shared part finds hangs, crashes, storms and broken rules,
and each workload's subclass says whether the client did its job. Nothing here reads a clock, so a
saved trace gives the same verdict.
"""
