"""A backend's pods, seen as replicas: one pod each, or one group of pods."""

import json
from collections import defaultdict
from dataclasses import dataclass

from lockgate_operator.cluster import pods
from lockgate_operator.cluster.pods import Problem
from lockgate_operator.cluster.store import Store
from lockgate_operator.manifests import meta
from lockgate_operator.manifests.engine import CONTAINER
from lockgate_operator.manifests.revision import Revision
from lockgate_operator.resources.backend import ModelBackend
from lockgate_operator.resources.base import GROUP, Json

FORMED = f"{GROUP}/formed"
ADAPTERS = f"{GROUP}/adapters"
# Long enough for the liveness probe to restart an engine that hangs.
UNREACHABLE_SECONDS = 90


def annotation(pod: Json, name: str) -> str | None:
    value: str | None = pod["metadata"].get("annotations", {}).get(name)
    return value


@dataclass(frozen=True)
class AdapterState:
    loaded: dict[str, str]
    """Sources, by name."""
    failed: dict[str, str]
    """Causes, by name."""


@dataclass(frozen=True)
class Replica:
    name: str
    """The name of its pod or its group."""
    revision: str
    size: int
    members: list[Json]
    """In the order of their ranks."""
    stopping: bool

    @property
    def leader(self) -> Json:
        """The pod that takes requests."""
        return self.members[0]

    @property
    def leader_name(self) -> str:
        return str(self.leader["metadata"]["name"])

    @property
    def is_whole(self) -> bool:
        return len(self.members) == self.size and not any(map(pods.is_stopping, self.members))

    @property
    def is_placed(self) -> bool:
        return self.is_whole and all(pods.holds(pod, "PodScheduled") for pod in self.members)

    @property
    def formation(self) -> str:
        """Changes when a member goes, is replaced or restarts."""
        return meta.digest([pods.running_id(pod, CONTAINER) for pod in self.members])[:16]

    @property
    def is_intact(self) -> bool:
        """The very processes that formed the group still run."""
        return any(annotation(pod, FORMED) == self.formation for pod in self.members)

    @property
    def is_broken(self) -> bool:
        """The ranks of a group that has formed cannot take in a new member, so it must be replaced whole."""
        formed = any(annotation(pod, FORMED) for pod in self.members)
        return formed and not (self.is_intact and self.is_whole)

    @property
    def is_up(self) -> bool:
        """Gateways may try it."""
        ready = all(pods.holds(pod, "ContainersReady") and "podIP" in pod["status"] for pod in self.members)
        return ready and self.is_whole and not self.stopping and not self.is_broken

    @property
    def is_serving(self) -> bool:
        """A generation has passed the validator on it."""
        return self.is_up and pods.holds(self.leader, meta.VERIFIED)

    def is_overdue(self, now: float) -> bool:
        return self.stopping and all(pods.is_overdue(pod, now) for pod in self.members)

    @property
    def adapters(self) -> AdapterState:
        record = json.loads(annotation(self.leader, ADAPTERS) or "{}")
        if record.get("formation") != self.formation:
            return AdapterState({}, {})
        return AdapterState(record["loaded"], record["failed"])

    def problem(self, now: float) -> Problem | None:
        verdict = pods.condition(self.leader, meta.VERIFIED) if self.members else {}
        # Gateways notice a crash before the kubelet does, so an engine that has served may be marked unreachable.
        unreachable = verdict.get("reason") == "Unreachable"
        found = [pods.diagnose(pod, proven=unreachable or verdict.get("status") == "True") for pod in self.members]
        if self.is_up and unreachable and now - pods.changed_at(verdict) < UNREACHABLE_SECONDS:
            found.append(Problem("NotAnswering", f"Pod {self.leader_name} does not answer the gateways.", fatal=False))
        elif self.is_up and verdict.get("status") == "False":
            message = f"Pod {self.leader_name} failed its check: {verdict.get('message', '')}"
            found.append(Problem(verdict["reason"], message))
        return pods.worst(found)


def find_replicas(store: Store, backend: ModelBackend) -> list[Replica]:
    replicas = []
    groups: defaultdict[str, list[Json]] = defaultdict(list)
    for pod in store.pods(backend):
        if group := meta.label(pod, meta.REPLICA_GROUP):
            groups[group].append(pod)
        else:
            replicas.append(
                Replica(pod["metadata"]["name"], meta.label(pod, meta.REVISION), 1, [pod], pods.is_stopping(pod))
            )
    for members in groups.values():
        members.sort(key=lambda pod: int(meta.label(pod, meta.POD_INDEX)))
    for owner in store.children(backend, "StatefulSet"):
        name = owner["metadata"]["name"]
        size = owner["spec"]["replicas"]
        replicas.append(
            Replica(name, meta.label(owner, meta.REVISION), size, groups.pop(name, []), pods.is_stopping(owner))
        )
    for name, members in groups.items():
        replicas.append(Replica(name, meta.label(members[0], meta.REVISION), len(members), members, stopping=True))
    return replicas


def find_revisions(store: Store, backend: ModelBackend) -> dict[str, Revision]:
    # A StatefulSet's own history has the same labels, and no owner after a restore or an orphaning delete.
    records = (each for each in store.children(backend, "ControllerRevision") if "launcher" in each["data"])
    return {revision.id: revision for revision in map(Revision.from_record, records)}
