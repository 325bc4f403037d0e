"""Whether a namespace's quotas would admit new pods once certain pods have gone."""

from collections.abc import Sequence
from decimal import Decimal

from lockgate_operator.backends.room.fit import requests
from lockgate_operator.backends.room.selection import selects
from lockgate_operator.resources.base import Json, parse_quantity

_BY_CLASS = "PriorityClass"


def _usage(pods: Sequence[Json], name: str) -> Decimal:
    """Returns what the pods count against one entry of a quota, such as `limits.cpu` or `count/pods`."""
    if not name.startswith("limits."):
        return requests(*pods)[name.removeprefix("requests.").removeprefix("count/")]
    # The limits add up as requests do.
    return requests(*map(_with_limits_alone, pods))[name.removeprefix("limits.")]


def _with_limits_alone(pod: Json) -> Json:
    def limited(containers: Sequence[Json]) -> list[Json]:
        return [each | {"resources": {"limits": each.get("resources", {}).get("limits", {})}} for each in containers]

    spec = pod["spec"]
    return {"spec": spec | {kind: limited(spec.get(kind, [])) for kind in ("containers", "initContainers")}}


def _covered(quota: Json, pods: Sequence[Json]) -> list[Json]:
    """Returns the pods whose priority class the quota is for. Its other scopes are taken to cover them all."""
    spec = quota.get("spec", {})
    scopes = [{"scopeName": name, "operator": "Exists"} for name in spec.get("scopes", [])]
    scopes += spec.get("scopeSelector", {}).get("matchExpressions", [])
    expressions = [
        {"key": _BY_CLASS, "operator": scope["operator"], "values": scope.get("values", [])}
        for scope in scopes
        if scope["scopeName"] == _BY_CLASS
    ]

    def is_covered(pod: Json) -> bool:
        name = pod["spec"].get("priorityClassName")
        return selects({"matchExpressions": expressions}, {_BY_CLASS: name} if name else {})

    return list(filter(is_covered, pods))


def shortage(quotas: Sequence[Json], *, coming: Sequence[Json], going: Sequence[Json]) -> str | None:
    """Names an entry that would still be exceeded."""
    # A pod that names no class may be given the cluster's default, so then every quota is taken to cover every pod.
    is_class_known = all(pod["spec"].get("priorityClassName") for pod in coming)
    for quota in quotas:
        added = _covered(quota, coming) if is_class_known else coming
        removed = _covered(quota, going) if is_class_known else going
        status = quota.get("status", {})
        for name, hard in status.get("hard", {}).items():
            needed = _usage(added, name)
            free = parse_quantity(hard) - parse_quantity(status.get("used", {}).get(name, 0)) + _usage(removed, name)
            if needed and needed > free:
                return f"the quota {quota['metadata']['name']} has too little {name} for it, even without the old one"
    return None
