"""Reads the nodes, pods and volumes that `fit` judges. Only a backend that needs room does so."""

from collections.abc import Sequence
from dataclasses import replace

from lockgate_operator.backends.room import topology, trial
from lockgate_operator.backends.room.fit import Newcomer, Node
from lockgate_operator.backends.room.seats import reason_for
from lockgate_operator.backends.room.selection import labels_of
from lockgate_operator.backends.room.topology import Surroundings
from lockgate_operator.cluster import pods
from lockgate_operator.cluster.api import Api, ApiError, Ref
from lockgate_operator.resources.backend import ModelBackend
from lockgate_operator.resources.base import Json
from lockgate_operator.serving.replicas import Replica

_NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"


class Survey:
    """One look at the cluster on behalf of one new pod. It reads each thing once."""

    def __init__(self, api: Api, backend: ModelBackend, manifest: Json) -> None:
        self._api = api
        self._backend = backend
        self._nodes: dict[str, Node] = {}
        self._surroundings: dict[str, Surroundings] = {}
        self.newcomer = Newcomer(manifest)
        self.refusal: str | None = None
        """Why the API server does not take one more such pod now."""

    async def admit(self, waiting: Replica | None) -> None:
        """Gives the newcomer all that admission would add to it, its volumes' ties, and the scheduler's verdict."""
        manifest = self.newcomer.pod
        try:
            manifest = await self._api.create(manifest, dry_run=True)
        except ApiError as error:
            self.refusal = reason_for(error)
        verdicts = [pods.condition(pod, "PodScheduled") for pod in waiting.members] if waiting else []
        policy = self._backend.spec.rollout
        self.newcomer = Newcomer(
            manifest,
            await self._volume_terms(manifest),
            scheduler_message=" ".join(verdict.get("message", "") for verdict in verdicts),
            takes_risks=policy is not None and policy.keep_room is False,
        )

    async def nodes(self, names: Sequence[str], *, leaving: set[str]) -> list[Node]:
        """Returns the nodes, and gives the newcomer the surroundings that matter if those pods leave."""
        for name in set(names) - self._nodes.keys():
            self._nodes[name] = await self._read_node(name)
        found = [self._nodes[name] for name in names]
        pod = self.newcomer.pod
        gone = [old for node in found for old in node.pods if old["metadata"]["uid"] in leaving]
        rules = topology.own_rules(pod)
        is_relabelled = any(topology.is_relabelled(pod, old) for old in gone)
        if rules or is_relabelled:
            is_confined = any(node.body is None for node in found)
            is_local = not is_relabelled and all(topology.stays_in_namespace(rule, pod) for rule in rules)
            scope = self._backend.namespace if is_confined or is_local else ""
            if scope not in self._surroundings:
                self._surroundings[scope] = await self._read_surroundings(scope, is_confined=is_confined)
            self.newcomer = replace(self.newcomer, surroundings=self._surroundings[scope])
        return found

    async def _read_if_allowed(self, ref: Ref) -> Json | None:
        """An operator that is confined to namespaces may read no object that is outside them."""
        try:
            return await self._api.get(ref)
        except ApiError as error:
            if error.status == 403:
                return None
            raise

    async def _read_node(self, name: str) -> Node:
        """Reads a node with all its pods or, if that is not allowed, tries it and reads the backend's neighbours."""
        body = await self._read_if_allowed(Ref("Node", "", name))
        namespace = "" if body else self._backend.namespace
        listing = await self._api.list("Pod", namespace, fields=f"spec.nodeName={name},{_NOT_ENDED}")
        barrier = None
        if body is None and self.refusal is None:
            try:
                barrier = await trial.why_barred(self._api, self._backend, self.newcomer.pod, name)
            except ApiError as error:
                self.refusal = reason_for(error)
        return Node(name, body, listing["items"], barrier)

    async def _read_surroundings(self, namespace: str, *, is_confined: bool) -> Surroundings:
        """A large cluster's lists do not fit in memory, so only what the rules need is kept of each page."""
        nodes = {}
        namespaces = {}
        if not is_confined:
            async for node in self._api.each("Node", ""):
                metadata = {"name": node["metadata"]["name"], "labels": labels_of(node)}
                nodes[metadata["name"]] = {"metadata": metadata, "spec": node["spec"]}
        if not namespace:
            namespaces = {each["metadata"]["name"]: labels_of(each) async for each in self._api.each("Namespace", "")}
        around = Surroundings(nodes=nodes, namespaces=namespaces)
        placed = self._api.each("Pod", namespace, fields=f"spec.nodeName!=,{_NOT_ENDED}")
        return replace(around, pods=[other async for other in placed if around.concerns(self.newcomer.pod, other)])

    async def _volume_terms(self, pod: Json) -> list[list[Json]]:
        """Returns the node selector terms of each volume that is bound to one of the pod's claims."""
        found = []
        for name in pods.claim_names(pod):
            claim = await self._api.get(Ref("PersistentVolumeClaim", self._backend.namespace, name))
            if not claim or not claim["spec"].get("volumeName"):
                continue
            volume = await self._read_if_allowed(Ref("PersistentVolume", "", claim["spec"]["volumeName"]))
            if volume and "nodeAffinity" in volume["spec"]:
                found.append(volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"])
        return found
