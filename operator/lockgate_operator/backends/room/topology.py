"""The scheduler's rules that span nodes: required pod affinity and anti-affinity, and hard topology spread."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lockgate_operator.backends.room import selection
from lockgate_operator.backends.room.selection import HOSTNAME, REQUIRED, labels_of, selects
from lockgate_operator.cluster.pods import is_stopping
from lockgate_operator.resources.base import GROUP, Json

# These labels tell one revision or replica from another, so nobody else's rule is about them.
_OWN_LABELS = (f"{GROUP}/", "pod-template-hash", "controller-revision-hash", "statefulset.", "apps.kubernetes.io/")
# From Kubernetes 1.35 a pod gets these from its node, so the new pod will have the old one's.
_NODE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


@dataclass(frozen=True)
class Surroundings:
    """What the rules need to know of the rest of the cluster."""

    pods: Sequence[Json] = ()
    """The pods on any node that the rules concern."""
    nodes: Mapping[str, Json] = field(default_factory=dict)
    """All nodes by name. It is empty if no rule needs them, or the operator may not read them."""
    namespaces: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The labels of each namespace, likewise."""

    def finds(self, term: Json, holder: Json, other: Json) -> bool:
        """Whether an affinity term of `holder` is about the `other` pod."""
        namespace = other["metadata"]["namespace"]
        if "namespaceSelector" in term:
            labels = self.namespaces.get(namespace, {"kubernetes.io/metadata.name": namespace})
            in_scope = namespace in term.get("namespaces", []) or selects(term["namespaceSelector"], labels)
        else:
            in_scope = namespace in (term.get("namespaces") or [holder["metadata"]["namespace"]])
        return in_scope and "labelSelector" in term and selects(term["labelSelector"], labels_of(other))

    def concerns(self, pod: Json, other: Json) -> bool:
        """Whether the `other` pod has a bearing on where `pod` may run."""
        return any(self.finds(term, pod, other) for term in own_rules(pod)) or any(
            self.finds(term, other, pod) for term in pod_terms(other, "podAntiAffinity")
        )


class Objection(NamedTuple):
    """A rule that the pod would break. It names no other pod, since those belong to other people."""

    cause: str
    is_certain: bool = True
    """False if the rule may hold, and the operator cannot read what would tell."""


def pod_terms(pod: Json, kind: str) -> list[Json]:
    return selection.affinity_terms(pod, kind, REQUIRED)


def _hard_spreads(pod: Json) -> list[Json]:
    constraints = pod["spec"].get("topologySpreadConstraints", [])
    return [each for each in constraints if each["whenUnsatisfiable"] == "DoNotSchedule"]


def own_rules(pod: Json) -> list[Json]:
    return pod_terms(pod, "podAffinity") + pod_terms(pod, "podAntiAffinity") + _hard_spreads(pod)


def stays_in_namespace(term: Json, holder: Json) -> bool:
    return "namespaceSelector" not in term and set(term.get("namespaces", [])) <= {holder["metadata"]["namespace"]}


def is_relabelled(pod: Json, old: Json) -> bool:
    """If not, no other pod's anti-affinity can be against the new pod, or it would have been against the old one."""

    def public(body: Json) -> dict[str, str]:
        ignored = _OWN_LABELS + _NODE_LABELS
        return {name: value for name, value in labels_of(body).items() if not name.startswith(ignored)}

    return public(pod) != public(old)


@dataclass(frozen=True)
class Placement:
    """A pod as it would stand on a node."""

    pod: Json
    node: str
    surroundings: Surroundings
    """Its pods are those that stay. It lacks the node only if the operator is confined to namespaces."""
    gone: Sequence[Json]
    """The pods that leave the node for it."""

    def objections(self) -> Iterator[Objection]:
        yield from self._anti_affinity()
        yield from self._others_anti_affinity()
        yield from self._affinity()
        for constraint in _hard_spreads(self.pod):
            yield from self._spread(constraint)

    @property
    def _is_confined(self) -> bool:
        return self.node not in self.surroundings.nodes

    def _domain(self, node: str, key: str) -> str | None:
        body = self.surroundings.nodes.get(node)
        return labels_of(body).get(key) if body else None

    def _lacks(self, key: str) -> bool:
        return not self._is_confined and self._domain(self.node, key) is None

    def _is_beside(self, other: Json, term: Json) -> bool | None:
        """Whether the other pod is in the same domain, such as a zone. None if that cannot be told."""
        key = term["topologyKey"]
        if self._lacks(key):
            return False
        if other["spec"]["nodeName"] == self.node:
            return True
        if self._is_confined:
            return False if key == HOSTNAME else None
        return self._domain(other["spec"]["nodeName"], key) == self._domain(self.node, key)

    def _sees_all(self, term: Json) -> bool:
        return not self._is_confined or stays_in_namespace(term, self.pod)

    def _found_by(self, *terms: Json) -> list[Json]:
        around = self.surroundings
        return [other for other in around.pods if all(around.finds(term, self.pod, other) for term in terms)]

    def _anti_affinity(self) -> Iterator[Objection]:
        # The scheduler has kept every pod that these terms are about away from the old pod.
        guarded = [term for old in self.gone for term in pod_terms(old, "podAntiAffinity")]
        for term in pod_terms(self.pod, "podAntiAffinity"):
            beside = {self._is_beside(other, term) for other in self._found_by(term)}
            if True in beside:
                yield Objection("pod anti-affinity keeps it from a pod that stays")
            elif term not in guarded and (None in beside or not self._sees_all(term)):
                yield Objection("its pod anti-affinity may not hold", is_certain=False)

    def _others_anti_affinity(self) -> Iterator[Objection]:
        around = self.surroundings
        for other in around.pods:
            for term in pod_terms(other, "podAntiAffinity"):
                if around.finds(term, other, self.pod) and self._is_beside(other, term):
                    yield Objection("the anti-affinity of a pod that stays keeps it out")
        if self._is_confined and any(is_relabelled(self.pod, old) for old in self.gone):
            yield Objection("another pod's anti-affinity may be against its new labels", is_certain=False)

    def _affinity(self) -> Iterator[Objection]:
        terms = pod_terms(self.pod, "podAffinity")
        # The scheduler counts only the pods that all the terms are about.
        partners = [other for other in self._found_by(*terms) if not is_stopping(other)]
        is_first_of_its_kind = not partners and all(self.surroundings.finds(term, self.pod, self.pod) for term in terms)
        for term in terms:
            beside = {self._is_beside(other, term) for other in partners}
            if True in beside:
                continue
            if None in beside or not self._sees_all(term):
                yield Objection("its pod affinity may not be met", is_certain=False)
            elif not is_first_of_its_kind or self._lacks(term["topologyKey"]):
                yield Objection("no pod that stays meets its pod affinity")

    def _spread(self, constraint: Json) -> Iterator[Objection]:
        key = constraint["topologyKey"]
        if self._lacks(key):
            yield Objection(f"it is spread by the label {key}, which the node lacks")
            return
        labels = labels_of(self.pod)
        alike = {name: labels[name] for name in constraint.get("matchLabelKeys", []) if name in labels}
        counted = [
            other
            for other in self._found_by(constraint)
            if not is_stopping(other) and alike.items() <= labels_of(other).items()
        ]
        allowed = constraint["maxSkew"] - self.surroundings.finds(constraint, self.pod, self.pod)
        if self._is_confined:
            # At worst, some domain is empty, and every pod that could be in this one is.
            if sum(self._is_beside(other, constraint) is not False for other in counted) > allowed:
                yield Objection(f"its spread over {key} may become too uneven", is_certain=False)
            return
        domains = {name: self._domain(name, key) for name in self._spread_nodes(constraint)}
        counts = dict.fromkeys(domains.values(), 0)
        for other in counted:
            if other["spec"]["nodeName"] in domains:
                counts[domains[other["spec"]["nodeName"]]] += 1
        fewest = min(counts.values()) if len(counts) >= constraint.get("minDomains", 1) else 0
        if counts.get(self._domain(self.node, key), 0) - fewest > allowed:
            yield Objection(f"its spread over {key} would be more uneven than maxSkew allows")

    def _spread_nodes(self, constraint: Json) -> Iterator[str]:
        """The nodes whose domains and pods count."""
        keys = {each["topologyKey"] for each in _hard_spreads(self.pod)}
        for name, node in self.surroundings.nodes.items():
            if constraint.get("nodeAffinityPolicy") != "Ignore" and selection.mismatch(self.pod, node):
                continue
            if constraint.get("nodeTaintsPolicy") == "Honor" and selection.untolerated_taint(self.pod, node):
                continue
            if keys <= labels_of(node).keys():
                yield name
