"""Which cases the sweeps run, and where.

A sweep runs each case in one or two of the places that it lists: a revision, a transport and a
workload. FAULTS_EVERYWHERE=1 runs it in all of them, and FAULTS_CASES=GLOB,GLOB narrows the cases
down.
"""

import os
import zlib
from fnmatch import fnmatchcase

from mcp_sub_server.protocol.revisions import LEGACY, MODERN
from mcp_sub_server.protocol.transports import TRANSPORTS
from mcp_sub_server.workloads.catalogue import CASES, WORKLOADS, workloads_of

# The others are made of steps, or are about a sign-in, and are tested with their own workload.
INJECTED = [case for case in CASES.values() if case.triggers and workloads_of(case) != ["auth"]]


def places(case, revisions=LEGACY + MODERN, workloads=("subscribe", "tools")):
    own = workloads if case.id == "unfaulted" else workloads_of(case)
    return [
        (revision.name, transport, workload)
        for revision in revisions
        for transport in TRANSPORTS
        for workload in workloads
        if workload in own and WORKLOADS[workload].applies(case, revision, transport)
    ]


def chosen_cases():
    globs = os.environ.get("FAULTS_CASES", "*").split(",")
    return [case for case in INJECTED if any(fnmatchcase(case.id, glob) for glob in globs)]


def trials(salt, workloads=("subscribe", "tools"), in_each_era=lambda case: False):
    """(case, revision, transport, workload). Sweeps with different salts choose other places."""
    chosen = []
    for case in chosen_cases():
        groups = (LEGACY, MODERN) if in_each_era(case) else (LEGACY + MODERN,)
        for found in filter(None, (places(case, group, workloads) for group in groups)):
            if not os.environ.get("FAULTS_EVERYWHERE"):
                found = [found[zlib.crc32(f"{case.id} {salt}".encode()) % len(found)]]
            chosen += [(case, *place) for place in found]
    # Those that wait longest start first.
    return sorted(chosen, key=lambda it: (not it[0].expected.times_out_on, it[0].kind != "grey"))
