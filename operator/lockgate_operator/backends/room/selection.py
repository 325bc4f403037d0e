"""Which nodes a pod's selector, node affinity and tolerations let it onto."""

from collections.abc import Mapping, Sequence

from lockgate_operator.resources.base import Json
from lockgate_operator.resources.gateway import Requirement, Selector

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOSTNAME = "kubernetes.io/hostname"


def labels_of(body: Json) -> dict[str, str]:
    return dict(body["metadata"].get("labels", {}))


def selects(selector: Json, labels: Mapping[str, str]) -> bool:
    # Kubernetes does not have the limit that a Gateway's selector has on the number of expressions.
    expressions = [Requirement.model_validate(each) for each in selector.get("matchExpressions") or []]
    unlimited = Selector.model_construct(match_labels=selector.get("matchLabels") or {}, match_expressions=expressions)
    return unlimited.matches(labels)


def untolerated_taint(pod: Json, node: Json) -> str | None:
    """Returns the key of a taint that keeps the pod off the node."""
    for taint in node["spec"].get("taints", []):
        tolerated = any(_tolerates(toleration, taint) for toleration in pod["spec"].get("tolerations", []))
        if taint["effect"] != "PreferNoSchedule" and not tolerated:
            return str(taint["key"])
    return None


def _tolerates(toleration: Json, taint: Json) -> bool:
    if any(toleration.get(field) and toleration[field] != taint[field] for field in ("key", "effect")):
        return False
    return toleration.get("operator") == "Exists" or bool(toleration.get("value", "") == taint.get("value", ""))


def mismatch(pod: Json, node: Json) -> str | None:
    """Names the part of the pod's spec that does not select the node."""
    if not pod["spec"].get("nodeSelector", {}).items() <= labels_of(node).items():
        return "nodeSelector"
    return None if matches_any(node_terms(pod), node) else "node affinity"


def affinity_terms(pod: Json, *path: str) -> list[Json]:
    """Returns a list from within the pod's affinity. A template may have null, or a slip, anywhere on the way."""
    found = pod["spec"].get("affinity")
    for step in path:
        found = found.get(step) if isinstance(found, dict) else None
    return list(found) if isinstance(found, list) else []


def node_terms(pod: Json) -> list[Json]:
    return affinity_terms(pod, "nodeAffinity", REQUIRED, "nodeSelectorTerms")


def matches_any(terms: Sequence[Json], node: Json) -> bool:
    values = {"matchExpressions": labels_of(node), "matchFields": {"metadata.name": node["metadata"]["name"]}}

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
            return selects({"matchExpressions": [requirement]}, labels)
