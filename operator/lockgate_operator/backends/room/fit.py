"""Whether a pod could run on a node once certain pods have left it.

The scheduler cannot be asked that. It reports only the first of its checks that a node fails as it is now, so this
module repeats the checks that depend on the one node.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from lockgate_operator.resources.base import Json, parse_quantity
from lockgate_operator.resources.gateway import Selector

Amounts = defaultdict[str, Decimal]
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True)
class Node:
    """A node and the pods on it."""

    name: str
    body: Json | None
    """None if the operator is confined to namespaces, and so may not read it."""
    pods: Sequence[Json]
    """The pods that have not ended. Without a `body`, only those of the backend's namespace."""


@dataclass(frozen=True)
class Newcomer:
    """The pod that needs a place."""

    pod: Json
    volume_terms: Sequence[Sequence[Json]] = ()
    """For each of its volumes that is tied to some nodes, the selector terms of those nodes."""
    scheduler_message: str = ""
    """Why the scheduler finds no node for it now."""


def why_not(newcomer: Newcomer, node: Node, *, leaving: Collection[str], count: int = 1) -> str | None:
    """Says why `count` such pods could not run on the node without the pods whose uids are `leaving`."""
    gone = [pod for pod in node.pods if pod["metadata"]["uid"] in leaving]
    staying = [pod for pod in node.pods if pod["metadata"]["uid"] not in leaving]
    neighbours = staying + [newcomer.pod] * (count - 1)
    if clash := _clash(newcomer.pod, neighbours, gone):
        return clash
    if node.body is None:
        return _asks_for_more(newcomer, gone, count)
    return _barred(newcomer, node.body) or _shortage(newcomer.pod, node.body, neighbours)


def _requests_of(holder: Json) -> dict[str, Decimal]:
    resources = holder.get("resources", {})
    # A limit stands in for a request that is not given.
    amounts = resources.get("limits", {}) | resources.get("requests", {})
    return {name: parse_quantity(amount) for name, amount in amounts.items()}


def requests(*pods: Json) -> Amounts:
    """Returns what the scheduler sets aside for the pods."""
    total: Amounts = defaultdict(Decimal)
    for pod in pods:
        spec = pod["spec"]
        sidecars = [each for each in spec.get("initContainers", []) if each.get("restartPolicy") == "Always"]
        own: Amounts = defaultdict(Decimal, pods=Decimal(1))
        for container in spec["containers"] + sidecars:
            for name, amount in _requests_of(container).items():
                own[name] += amount
        for holder in [*spec.get("initContainers", []), spec]:
            for name, amount in _requests_of(holder).items():
                own[name] = max(own[name], amount)
        for name, amount in spec.get("overhead", {}).items():
            own[name] += parse_quantity(amount)
        for name, amount in own.items():
            total[name] += amount
    return total


def _shortage(pod: Json, node: Json, neighbours: Sequence[Json]) -> str | None:
    taken = requests(*neighbours)
    for name, amount in requests(pod).items():
        free = parse_quantity(node["status"]["allocatable"].get(name, 0)) - taken[name]
        if amount and amount > free:
            return f"it needs {_amount(amount)} of {name}, and {_amount(max(free, Decimal(0)))} would be free"
    return None


def _amount(number: Decimal) -> str:
    return f"{number / 2**30:.1f}Gi" if number > 2**20 else f"{number.normalize():f}"


def _barred(newcomer: Newcomer, node: Json) -> str | None:
    """Says what keeps the pod off the node, however empty it is."""
    spec = newcomer.pod["spec"]
    labels = node["metadata"].get("labels", {})
    for taint in node["spec"].get("taints", []):
        tolerated = any(_tolerates(toleration, taint) for toleration in spec.get("tolerations", []))
        if taint["effect"] != "PreferNoSchedule" and not tolerated:
            return f"it does not tolerate the taint {taint['key']}"
    if not spec.get("nodeSelector", {}).items() <= labels.items():
        return "its nodeSelector does not match"
    if not _matches_any(_node_terms(newcomer.pod), node):
        return "its node affinity does not match"
    if not all(_matches_any(terms, node) for terms in newcomer.volume_terms):
        return "one of its volumes cannot be used there"
    for constraint in spec.get("topologySpreadConstraints", []):
        if constraint["whenUnsatisfiable"] == "DoNotSchedule" and constraint["topologyKey"] not in labels:
            return f"it is spread by the label {constraint['topologyKey']}, which the node lacks"
    return None


def _tolerates(toleration: Json, taint: Json) -> bool:
    if any(toleration.get(field) and toleration[field] != taint[field] for field in ("key", "effect")):
        return False
    return toleration.get("operator") == "Exists" or bool(toleration.get("value", "") == taint.get("value", ""))


def _node_terms(pod: Json) -> list[Json]:
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED, {})
    return list(required.get("nodeSelectorTerms", []))


def _matches_any(terms: Sequence[Json], node: Json) -> bool:
    values = {
        "matchExpressions": node["metadata"].get("labels", {}),
        "matchFields": {"metadata.name": node["metadata"]["name"]},
    }

    def matches(term: Json) -> bool:
        return bool(term) and all(_meets(each, values[part]) for part in values for each in term.get(part, []))

    return not terms or any(map(matches, terms))


def _meets(requirement: Json, labels: Mapping[str, str]) -> bool:
    value = labels.get(requirement["key"], "")
    match requirement["operator"]:
        case "Gt":
            return value.isdecimal() and int(value) > int(requirement["values"][0])
        case "Lt":
            return value.isdecimal() and int(value) < int(requirement["values"][0])
        case _:
            return _selects({"matchExpressions": [requirement]}, labels)


def _selects(selector: Json, labels: Mapping[str, str]) -> bool:
    return Selector.model_validate(selector).matches(labels)


def _pod_terms(pod: Json, kind: str) -> list[Json]:
    return list(pod["spec"].get("affinity", {}).get(kind, {}).get(_REQUIRED, []))


def _term_finds(term: Json, holder: Json, other: Json) -> bool:
    """Whether an affinity term of `holder` is about the `other` pod. A namespace selector is taken to match."""
    namespaces = term.get("namespaces") or [holder["metadata"]["namespace"]]
    in_scope = "namespaceSelector" in term or other["metadata"]["namespace"] in namespaces
    return in_scope and "labelSelector" in term and _selects(term["labelSelector"], other["metadata"].get("labels", {}))


def _repels(pod: Json, other: Json) -> bool:
    return any(_term_finds(term, pod, other) for term in _pod_terms(pod, "podAntiAffinity"))


def _host_ports(pod: Json) -> set[tuple[int, str]]:
    ports = [port for container in pod["spec"]["containers"] for port in container.get("ports", [])]
    return {(port["hostPort"], port.get("protocol", "TCP")) for port in ports if port.get("hostPort")}


def _clash(pod: Json, neighbours: Sequence[Json], gone: Sequence[Json]) -> str | None:
    """Says why the pod cannot run beside these. It names no neighbour, since they belong to other people."""
    if any(_repels(pod, other) or _repels(other, pod) for other in neighbours):
        return "pod anti-affinity keeps it from a pod that stays"
    if any(_host_ports(pod) & _host_ports(other) for other in neighbours):
        return "a pod that stays has one of its host ports"
    # A term that the old pod had was met on this node, perhaps by a pod elsewhere in its zone.
    met_before = [term for old in gone for term in _pod_terms(old, "podAffinity")]
    for term in _pod_terms(pod, "podAffinity"):
        if term not in met_before and not any(_term_finds(term, pod, other) for other in [pod, *neighbours]):
            return "no pod there meets its pod affinity"
    return None


def _asks_for_more(newcomer: Newcomer, gone: Sequence[Json], count: int) -> str | None:
    """Judges a node that cannot be read, by the pods that leave it: the newcomer may ask for no more than they did."""
    unknown = "and an operator that is confined to namespaces cannot read the node"
    pod = newcomer.pod
    if not gone:
        return f"the pod before it has yet to arrive, {unknown}"
    if "were unschedulable" in newcomer.scheduler_message:
        return f"some node is cordoned, {unknown}"
    old = gone[0]
    same_labels = pod["spec"].get("nodeSelector", {}).items() <= old["spec"].get("nodeSelector", {}).items()
    same_terms = _node_terms(pod) in ([], _node_terms(old))
    same_taints = all(each in pod["spec"].get("tolerations", []) for each in old["spec"].get("tolerations", []))
    if not (same_labels and same_terms and same_taints):
        return f"it selects nodes differently, {unknown}"
    # The node has enough of whatever the scheduler does not name.
    lacking = re.findall(r"Insufficient ([\w./-]*\w)", newcomer.scheduler_message)
    freed = requests(*gone)
    for name, amount in requests(pod).items():
        if name in lacking and amount * count > freed[name]:
            return f"it needs more {name} than the old pod has, {unknown}"
    return None


def choose_nodes(newcomer: Newcomer, seats: Sequence[Node], *, leaving: Collection[str], size: int) -> list[str] | str:
    """Returns a node's name for each of a replica's `size` pods, or else why they do not all fit.

    `seats` has the node of each pod that leaves. Each seat gets one pod before any gets a second.
    """
    chosen: list[str] = []
    cause = ""
    for node in list(seats) * size:
        refusal = why_not(newcomer, node, leaving=leaving, count=chosen.count(node.name) + 1)
        if refusal is None:
            chosen.append(node.name)
        else:
            cause = cause or f"on the node {node.name}, {refusal}"
        if len(chosen) == size:
            return chosen
    return cause
