"""The trials that show, for every case, that it tells a correct client from a faulty one."""

from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.workloads.catalogue import CASES, WORKLOADS, workloads_of
from tests.grading import trials
from tests.grading.caught_by import CAUGHT_BY, HABIT_NEEDED
from tests.grading.trials import Trial
from tests.workloads.choice import chosen_cases

_PLACES = (
    *(trials.LEGACY, trials.MODERN, trials.BATCHES),
    *(trials.LEGACY_STDIO, trials.MODERN_STDIO, trials.OLDEST),
    ("2025-03-26", "stdio"),
)


def trial_of(case_id, *wanted, defect=""):
    """In the first place that fits. None if there is none."""
    habits = [f"--habit {name}" for name, ids in HABIT_NEEDED.items() if case_id in ids.split()]
    switches = " ".join([f"--defect {defect}"] * bool(defect) + habits)
    case = CASES[case_id]
    for workload in workloads_of(case):
        for revision, transport in _PLACES:
            era = "modern" if BY_NAME[revision].modern else "legacy"
            fits = set(wanted) <= {workload, era, transport.removeprefix("http+")}
            if fits and WORKLOADS[workload].applies(case, BY_NAME[revision], transport):
                return Trial(switches, case_id, (revision, transport), workload)
    return None


def with_a_defect():
    rows = ((defect, *it.split("@")) for defect, ids in CAUGHT_BY.items() for it in ids.split())
    chosen = {case.id for case in chosen_cases()}
    return [trial_of(*case, defect=defect) for defect, *case in rows if case[0] in chosen]


def correct(workload):
    return list(filter(None, (trial_of(case.id, workload) for case in chosen_cases())))
