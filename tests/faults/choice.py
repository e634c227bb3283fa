"""Which cases the sweeps run, and where.

Each case runs once in each era. With FAULTS_EVERYWHERE=1 it runs in every revision and transport
that it lists, and FAULTS_CASES=GLOB narrows the cases down.
"""

import os
import zlib
from fnmatch import fnmatchcase

from mcp_sub_server.faults.case import TRANSPORTS
from mcp_sub_server.faults.catalogue import CASES
from mcp_sub_server.protocol.revisions import LEGACY, MODERN


def places(case, revisions=LEGACY + MODERN):
    return [(r.name, t) for r in revisions for t in TRANSPORTS if case.applies(r, t)]


def trials(salt):
    """(case, revision, transport). Sweeps with different salts choose different places."""
    chosen = []
    for case in CASES.values():
        if not fnmatchcase(case.id, os.environ.get("FAULTS_CASES", "*")):
            continue
        for found in filter(None, (places(case, LEGACY), places(case, MODERN))):
            if not os.environ.get("FAULTS_EVERYWHERE"):
                found = [found[zlib.crc32(f"{case.id} {salt}".encode()) % len(found)]]
            chosen += [(case, *place) for place in found]
    # Those that wait longest start first.
    return sorted(chosen, key=lambda it: (not it[0].left_waiting, it[0].kind != "grey"))
