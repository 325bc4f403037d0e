"""Whether a namespace's quotas would admit new pods once certain pods have gone."""

from collections.abc import Sequence
from decimal import Decimal

from lockgate_operator.backends.room.fit import requests
from lockgate_operator.resources.base import Json, parse_quantity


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


def shortage(quotas: Sequence[Json], *, coming: Sequence[Json], going: Sequence[Json]) -> str | None:
    """Names an entry that would still be exceeded. A quota with scopes is taken to cover all these pods."""
    for quota in quotas:
        status = quota.get("status", {})
        for name, hard in status.get("hard", {}).items():
            needed = _usage(coming, name)
            free = parse_quantity(hard) - parse_quantity(status.get("used", {}).get(name, 0)) + _usage(going, name)
            if needed and needed > free:
                return f"the quota {quota['metadata']['name']} has too little {name} for it, even without the old one"
    return None
