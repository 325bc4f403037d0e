"""Whether a pod could run on a node once certain pods have left it.

The scheduler cannot be asked that. It reports only the first of its checks that a node fails as it is now, so this
module repeats the checks.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal

from lockgate_operator.backends.room import selection
from lockgate_operator.backends.room.topology import Placement, Surroundings
from lockgate_operator.resources.base import Json, parse_quantity

Amounts = defaultdict[str, Decimal]
_CONFINED = "and an operator that is confined to namespaces cannot read the node"
_WAY_OUT = "(rollout.keepRoom: false accepts that risk)"


@dataclass(frozen=True)
class Node:
    """A node and the pods on it."""

    name: str
    body: Json | None
    """None if the operator is confined to namespaces, and so may not read it."""
    pods: Sequence[Json]
    """The pods that have not ended. Without a `body`, only those of the backend's namespace."""
    barrier: str | None = None
    """Without a `body`, why a trial pod was kept off it."""


@dataclass(frozen=True)
class Newcomer:
    """The pod that needs a place."""

    pod: Json
    volume_terms: Sequence[Sequence[Json]] = ()
    """For each of its volumes that is tied to some nodes, the selector terms of those nodes."""
    doubtful_claims: Sequence[str] = ()
    """The names of its claims that have no volume, and may never get one."""
    scheduler_message: str = ""
    """Why the scheduler finds no node for it now."""
    surroundings: Surroundings = field(default_factory=Surroundings)
    takes_risks: bool = False
    """Whether a rule that cannot be checked is taken to hold."""


def why_not(newcomer: Newcomer, node: Node, *, leaving: Collection[str], chosen: Sequence[str] = ()) -> str | None:
    """Says why the pod could not run on the node without the pods whose uids are `leaving`.

    `chosen` has the nodes of the other members of its group.
    """
    if newcomer.doubtful_claims and not newcomer.takes_risks:
        return f"its claim {newcomer.doubtful_claims[0]} has no volume yet, and may never get one {_WAY_OUT}"
    pod = newcomer.pod
    gone = [other for other in node.pods if other["metadata"]["uid"] in leaving]
    known = {other["metadata"]["uid"]: other for other in [*newcomer.surroundings.pods, *node.pods]}
    staying = [other for uid, other in known.items() if uid not in leaving]
    staying += [pod | {"spec": pod["spec"] | {"nodeName": name}} for name in chosen]
    neighbours = [other for other in staying if other["spec"]["nodeName"] == node.name]
    if any(_host_ports(pod) & _host_ports(other) for other in neighbours):
        return "a pod that stays has one of its host ports"
    if node.body is None:
        cause = node.barrier or _asks_for_more(newcomer, gone, chosen.count(node.name) + 1)
    else:
        cause = _barred(newcomer, node.body) or _shortage(pod, node.body, neighbours)
    return cause or _breaks_a_rule(newcomer, node, staying=staying, gone=gone)


def _breaks_a_rule(newcomer: Newcomer, node: Node, *, staying: Sequence[Json], gone: Sequence[Json]) -> str | None:
    nodes = {**newcomer.surroundings.nodes, node.name: node.body} if node.body else {}
    around = replace(newcomer.surroundings, pods=staying, nodes=nodes)
    for objection in Placement(newcomer.pod, node.name, around, gone).objections():
        if objection.is_certain:
            return objection.cause
        if not newcomer.takes_risks:
            return f"{objection.cause}, {_CONFINED} {_WAY_OUT}"
    return None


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
    if taint := selection.untolerated_taint(newcomer.pod, node):
        return f"it does not tolerate the taint {taint}"
    if part := selection.mismatch(newcomer.pod, node):
        return f"its {part} does not match"
    if not all(selection.matches_any(terms, node) for terms in newcomer.volume_terms):
        return "one of its volumes cannot be used there"
    return None


def _host_ports(pod: Json) -> set[tuple[int, str]]:
    ports = [port for container in pod["spec"]["containers"] for port in container.get("ports", [])]
    return {(port["hostPort"], port.get("protocol", "TCP")) for port in ports if port.get("hostPort")}


def _asks_for_more(newcomer: Newcomer, gone: Sequence[Json], count: int) -> str | None:
    """Judges a node that cannot be read, by the pods that leave it: the newcomer may ask for no more than they did."""
    if not gone:
        return f"the pod before it has yet to arrive, {_CONFINED}"
    # The node has enough of whatever the scheduler does not name.
    lacking = re.findall(r"Insufficient ([\w./-]*\w)", newcomer.scheduler_message)
    freed = requests(*gone)
    for name, amount in requests(newcomer.pod).items():
        if (name in lacking or not newcomer.scheduler_message) and amount * count > freed[name]:
            return f"it needs more {name} than the old pod has, {_CONFINED}"
    return None


def choose_nodes(newcomer: Newcomer, seats: Sequence[Node], *, leaving: Collection[str], size: int) -> list[str] | str:
    """Returns a node's name for each of a replica's `size` pods, or else why they do not all fit.

    `seats` has the node of each pod that leaves. Each seat gets one pod before any gets a second.
    """
    chosen: list[str] = []
    cause = ""
    for node in list(seats) * size:
        refusal = why_not(newcomer, node, leaving=leaving, chosen=chosen)
        if refusal is None:
            chosen.append(node.name)
        else:
            cause = cause or f"on the node {node.name}, {refusal}"
        if len(chosen) == size:
            return chosen
    return cause
