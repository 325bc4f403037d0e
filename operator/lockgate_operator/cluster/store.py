"""The operator's view of the cluster.

Watch events, periodic lists and the answers to its own writes all land here, in any order. The newest version of
an object wins, so a pass never plans from a state that is older than what the last pass wrote.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from pydantic import ValidationError

from lockgate_operator.cluster.api import RESOURCE_KINDS, Ref
from lockgate_operator.manifests import meta
from lockgate_operator.resources.backend import ModelBackend
from lockgate_operator.resources.base import Json, Resource
from lockgate_operator.resources.gateway import Gateway

R = TypeVar("R", ModelBackend, Gateway)
TOMBSTONE_SECONDS = 300


def _version(body: Json) -> int:
    return int(body["metadata"]["resourceVersion"])


def owner_of(body: Json) -> Ref | None:
    """The resource that an object belongs to, by its labels. A resource belongs to itself."""
    if body["kind"] in RESOURCE_KINDS:
        return Ref.of(body)
    labels = body["metadata"].get("labels", {})
    for kind, label in (("ModelBackend", meta.BACKEND), ("Gateway", meta.GATEWAY)):
        if label in labels:
            return Ref(kind, body["metadata"]["namespace"], labels[label])
    return None


def ref_of(resource: Resource) -> Ref:
    return Ref(resource.kind, resource.namespace, resource.name)


def belongs_to(body: Json, owner: Resource) -> bool:
    """An orphan with the owner's labels counts, so that what a backup restored is taken over."""
    if references := body["metadata"].get("ownerReferences"):
        return any(reference["uid"] == owner.metadata.uid for reference in references)
    return owner_of(body) == ref_of(owner)


def _slim(body: Json) -> Json:
    """Drops the bulky parts that nothing reads."""
    slim = body | {"metadata": {key: value for key, value in body["metadata"].items() if key != "managedFields"}}
    if body["kind"] in ("Pod", "ConfigMap"):
        slim.pop("spec", None)
        slim.pop("data", None)
    elif body["kind"] in ("Deployment", "StatefulSet"):
        slim["spec"] = {"replicas": body["spec"]["replicas"]}
    return slim


class Store:
    def __init__(self, on_change: Callable[[Json], None] = lambda _: None) -> None:
        self._on_change = on_change
        self._objects: dict[Ref, Json] = {}
        self._by_owner: defaultdict[Ref | None, dict[Ref, Json]] = defaultdict(dict)
        self._parsed: defaultdict[Ref, dict[str, Resource | ValidationError]] = defaultdict(dict)
        self._tombstones: dict[str, tuple[int, float]] = {}

    def put(self, body: Json) -> None:
        ref = Ref.of(body)
        known = self._objects.get(ref)
        removed_at, _ = self._tombstones.get(body["metadata"]["uid"], (0, 0))
        if _version(body) <= max(removed_at, _version(known) if known else 0):
            return
        if known:
            self._drop(known)
        body = self._objects[ref] = self._by_owner[owner_of(body)][ref] = _slim(body)
        if ref.kind in RESOURCE_KINDS:
            self._parsed[Ref(ref.kind, ref.namespace)][ref.name] = _parse(body)
        self._on_change(body)

    def remove(self, body: Json) -> None:
        self._tombstones[body["metadata"]["uid"]] = (_version(body), time.monotonic())
        known = self._objects.get(Ref.of(body))
        if known and _version(known) <= _version(body):
            self._drop(known)

    def _drop(self, body: Json) -> None:
        ref, owner = Ref.of(body), owner_of(body)
        del self._objects[ref], self._by_owner[owner][ref]
        if not self._by_owner[owner]:
            del self._by_owner[owner]
        if ref.kind in RESOURCE_KINDS:
            del self._parsed[Ref(ref.kind, ref.namespace)][ref.name]
        self._on_change(body)

    def replace(self, kind: str, namespace: str, listing: Json) -> None:
        """Takes in a whole list. A watch that was interrupted never says what vanished meanwhile; this does."""
        items = [item | {"kind": kind} for item in listing["items"]]
        listed = {Ref.of(item) for item in items}
        for ref, known in list(self._objects.items()):
            covered = ref.kind == kind and namespace in ("", ref.namespace)
            if covered and ref not in listed and _version(known) <= _version(listing):
                self.remove(known | {"metadata": known["metadata"] | listing["metadata"]})
        for item in items:
            self.put(item)
        expired = time.monotonic() - TOMBSTONE_SECONDS
        self._tombstones = {uid: stone for uid, stone in self._tombstones.items() if stone[1] > expired}

    def get(self, ref: Ref) -> Json | None:
        return self._objects.get(ref)

    def all(self, *kinds: str) -> list[Json]:
        # The copy is for the metrics server, which calls this from another thread.
        return [body for body in list(self._objects.values()) if body["kind"] in kinds]

    def resource(self, ref: Ref) -> Resource | ValidationError | None:
        return self._parsed[Ref(ref.kind, ref.namespace)].get(ref.name)

    def resources(self, model: type[R], namespace: str) -> list[R]:
        """The valid ones, by name."""
        found = self._parsed[Ref(model.__name__, namespace)]
        return [resource for _, resource in sorted(found.items()) if isinstance(resource, model)]

    def children(self, owner: Resource, *kinds: str) -> list[Json]:
        return [body for body in self._labelled(owner) if body["kind"] in kinds and belongs_to(body, owner)]

    def pods(self, owner: Resource) -> list[Json]:
        """Those that have not ended. An evicted pod stays in the API for a long time."""
        pods = (body for body in self._labelled(owner) if body["kind"] == "Pod")
        return [pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]

    def _labelled(self, owner: Resource) -> list[Json]:
        return [body for _, body in sorted(self._by_owner.get(ref_of(owner), {}).items())]


def _parse(body: Json) -> Resource | ValidationError:
    try:
        return (ModelBackend if body["kind"] == "ModelBackend" else Gateway).model_validate(body)
    except ValidationError as error:
        return error
