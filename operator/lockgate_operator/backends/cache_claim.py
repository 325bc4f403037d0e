"""Fits the claim that `cache.size` asks for to the one that exists, of which Kubernetes lets little change."""

from collections.abc import Sequence

from lockgate_operator.manifests.engine_storage import cache_claim_name
from lockgate_operator.manifests.patch import merge
from lockgate_operator.resources.backend import ModelBackend
from lockgate_operator.resources.base import Json, parse_quantity


def is_outdated(claim: Json, backend: ModelBackend) -> bool:
    """Whether the claim still waits for a volume of a class that the spec has left. It is empty, so it is made anew."""
    cache = backend.spec.cache
    if cache is None or cache.per_pod or claim["metadata"]["name"] != cache_claim_name(backend):
        return False
    spec = claim["spec"]
    may_hold_data = bool(spec.keys() & {"volumeName", "dataSource", "dataSourceRef"})
    is_pending = claim.get("status", {}).get("phase") == "Pending"
    return is_pending and not may_hold_data and cache.storage_class_name not in (None, spec.get("storageClassName"))


def fitted(wanted: Json, claims: Sequence[Json], backend: ModelBackend) -> list[Json]:
    """Returns the claim to apply, or nothing while an outdated one has its name."""
    live = next((claim for claim in claims if claim["metadata"]["name"] == wanted["metadata"]["name"]), None)
    if live is None:
        return [wanted]
    if is_outdated(live, backend):
        return []
    # A claim cannot shrink. Asking for that would fail the revert of any change that made it grow.
    size = max((claim["spec"]["resources"]["requests"]["storage"] for claim in (wanted, live)), key=parse_quantity)
    return [merge(wanted, {"spec": {"resources": {"requests": {"storage": size}}}})]
