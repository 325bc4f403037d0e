"""Whether a replica counts as serving. The answer is kept on its pods, as a readiness gate.

Each gateway runs a generation through its validator on a new replica before using it. The operator does not
repeat that, but follows what the gateways report.
"""

from collections.abc import Mapping
from typing import NamedTuple

from lockgate_operator.backends.replicas import Replica
from lockgate_operator.gateways.reports import Sightings


class Verdict(NamedTuple):
    passed: bool
    reason: str
    message: str = ""


def judge(
    replica: Replica, sightings: Sightings, adapters: Mapping[str, str], *, replaces_another: bool
) -> Verdict | None:
    """None leaves things as they are."""
    if not replica.is_serving:
        state = replica.adapters
        missing = [name for name in adapters if name not in state.loaded]
        if any(name not in state.failed for name in missing):
            return None
        if missing and replaces_another:
            return Verdict(False, "AdapterFailed", f"the adapter {missing[0]} did not load: {state.failed[missing[0]]}")
    if not sightings.gateways:
        return Verdict(True, "NoGateway", "No Gateway selects this backend, so nothing has checked a generation.")
    reports = sightings.of_replica(replica.leader_name)
    if any(report.state == "ready" for report in reports):
        return Verdict(True, "GenerationPassed")
    if reports and all(report.state == "failed" for report in reports):
        return Verdict(False, reports[0].reason or "GenerationFailed", reports[0].message or "")
    return None
