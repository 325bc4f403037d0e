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
from lockgate_operator.manifests.engine_storage import cache_claim_name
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
        volumes = {claim: await self._volume_name(claim) for claim in pods.claim_names(manifest)}
        unbound = [claim for claim, volume in volumes.items() if not volume]
        self.newcomer = Newcomer(
            manifest,
            volume_terms=await self._volume_terms([volume for volume in volumes.values() if volume]),
            # The scheduler reports a claim that is missing or overdue, but only of a pod that a quota has let it see.
            doubtful_claims=[claim for claim in unbound if not waiting or self._is_shared_in_default_class(claim)],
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

    def _is_shared_in_default_class(self, claim: str) -> bool:
        """The usual default classes wait until a pod has its node, and only then fail to give ReadWriteMany."""
        cache = self._backend.spec.cache
        is_made_in_default_class = cache is not None and cache.size is not None and not cache.storage_class_name
        return is_made_in_default_class and claim == cache_claim_name(self._backend)

    async def _volume_name(self, claim: str) -> str | None:
        body = await self._api.get(Ref("PersistentVolumeClaim", self._backend.namespace, claim))
        return body["spec"].get("volumeName") if body else None

    async def _volume_terms(self, names: Sequence[str]) -> list[list[Json]]:
        """Returns the node selector terms of each of the volumes that is tied to some nodes."""
        found = []
        for name in names:
            volume = await self._read_if_allowed(Ref("PersistentVolume", "", name))
            if volume and "nodeAffinity" in volume["spec"]:
                found.append(volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"])
        return found
