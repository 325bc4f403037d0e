"""Pods that the kubelet evicted. Their replacements look like any pod that starts, so the cause is kept here."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from lockgate_operator.cluster import pods
from lockgate_operator.cluster.problems import Problem
from lockgate_operator.manifests import meta
from lockgate_operator.resources.base import Json

# A pod that is made this close to an eviction is taken for the replacement.
REPLACED_SECONDS = 60
REMEMBERED = 32
_OWN_LIMIT = "it most likely outgrew its limit on ephemeral-storage or a volume's sizeLimit (see: kubectl get events)"


def _created_at(pod: Json) -> float:
    return datetime.fromisoformat(pod["metadata"]["creationTimestamp"]).timestamp()


def _cause(pod: Json) -> str | None:
    """Says why the kubelet ended the pod, or None if it did not.

    The kubelet forgets its reason if the containers exit with 0. Then only a condition tells of a node's shortage,
    and nothing of the pod's own limits. But an engine's pod restarts for ever, so one that ends undeleted was evicted.
    """
    status = pod.get("status", {})
    disruption = pods.condition(pod, "DisruptionTarget")
    if status.get("reason") == "Evicted":
        return str(status.get("message", ""))
    if disruption.get("reason") == "TerminationByKubelet":
        return str(disruption.get("message", ""))
    if pods.has_ended(pod) and not pods.is_stopping(pod):
        # A pod whose node was removed ends in this way too, and the condition says so.
        return status.get("message") or disruption.get("message") or _OWN_LIMIT
    return None


@dataclass(frozen=True)
class Eviction:
    """One evicted pod."""

    pod_name: str
    revision: str
    cause: str
    had_served: bool
    created_at: float
    evicted_at: float

    @classmethod
    def of(cls, pod: Json) -> Self | None:
        cause = _cause(pod)
        if cause is None:
            return None
        conditions = pod["status"].get("conditions", [])
        changes = [pods.changed_at(each) for each in conditions if each.get("lastTransitionTime")]
        return cls(
            pod_name=pod["metadata"]["name"],
            revision=meta.label(pod, meta.REVISION),
            cause=cause.strip(" ."),
            had_served=pods.holds(pod, meta.VERIFIED),
            created_at=_created_at(pod),
            evicted_at=max([_created_at(pod), *changes]),
        )

    def led_to(self, created_at: float) -> bool:
        """Whether a pod that was made at that time is this one's replacement."""
        return created_at > self.created_at and abs(created_at - self.evicted_at) <= REPLACED_SECONDS


def remember(evictions: Sequence[Eviction], new: Eviction) -> list[Eviction]:
    """Returns the latest evictions, each once. A StatefulSet deletes an evicted pod before any pass could see it."""
    if any((each.pod_name, each.created_at) == (new.pod_name, new.created_at) for each in evictions):
        return list(evictions)
    return sorted([*evictions, new], key=lambda each: each.evicted_at)[-REMEMBERED:]


def _advice(cause: str) -> str:
    if "memory" in cause:
        return "Raise spec.resources.requests.memory."
    if any(word in cause.lower() for word in ("storage", "volume", "disk", "inodes")):
        return "Give the model a spec.cache on a claim, or more ephemeral-storage."
    return "See: kubectl describe node"


def eviction_problem(evictions: Sequence[Eviction], starting: Sequence[Json]) -> Problem | None:
    """Names the eviction that one of a revision's starting pods makes up for. Two in a row will not mend by waiting."""
    replaced = [each for each in evictions if any(each.led_to(_created_at(pod)) for pod in starting)]
    if not replaced:
        return None
    last = max(replaced, key=lambda each: each.evicted_at)
    message = f"Pod {last.pod_name} was evicted: {last.cause}."
    if not last.had_served and any(not each.had_served and each.led_to(last.created_at) for each in evictions):
        return Problem("EvictedRepeatedly", f"{message} So was the pod before it. {_advice(last.cause)}")
    return Problem("Evicted", f"{message} Another is starting.", fatal=False)
