"""The CPU, memory and accelerators of an engine pod."""

import math
import re
from decimal import Decimal

from lockgate_operator.errors import Refused
from lockgate_operator.resources.backend import BackendSpec
from lockgate_operator.resources.base import Json, parse_quantity
from lockgate_operator.settings import EngineSettings

# The names under which the usual device plugins offer GPUs, slices of GPUs, and their like.
_ACCELERATOR = re.compile(r"nvidia\.com/(mig-|gpu)|amd\.com/(gpu|[cdqs]px)|gpu\.intel\.com/(i915|xe)$|habana\.ai/gaudi")
# SGLang refuses a host cache that would leave less than this free.
HOST_CACHE_RESERVE_BYTES = 10 * 2**30


def is_accelerator(name: str) -> bool:
    return bool(_ACCELERATOR.match(name))


def gpu_resource(spec: BackendSpec, settings: EngineSettings) -> str:
    """Returns the resource that `gpus` counts. An accelerator in `resources` is that one, and never a second kind."""
    amounts = (spec.resources.requests or {}) | (spec.resources.limits or {}) if spec.resources else {}
    named = {name: amount for name, amount in amounts.items() if is_accelerator(name) or name == spec.gpu_resource}
    chosen = spec.gpu_resource or next(iter(named), settings.gpu_resource)
    if named and named != {chosen: str(spec.gpus)}:
        raise Refused(
            f"resources asks for {', '.join(named)}, which gpus and gpuResource do not match; "
            "name the accelerator in gpuResource, count it in gpus, and remove it from resources"
        )
    return chosen


def _default_resources(gpus: int) -> Json:
    """The limits are there for namespaces that demand some. They lie well above what an engine is expected to use."""
    processes = max(gpus, 1)
    return {
        "requests": {"cpu": str(gpus), "memory": f"{8 * gpus}Gi"} if gpus else {"cpu": "500m", "memory": "2Gi"},
        "limits": {"cpu": str(4 + 4 * processes), "memory": f"{32 * processes}Gi"},
    }


def host_cache_gigabytes(spec: BackendSpec) -> int:
    """Returns each GPU's share of `hostCache`. SGLang gives every rank a pool of its own, in whole gigabytes."""
    share = int(parse_quantity(spec.host_cache or 0) / spec.gpus / 10**9)
    if share < 1:
        raise Refused(f"hostCache is {spec.host_cache}, which is under 1G for each GPU; write a size such as 64Gi")
    return share


def with_host_cache(resources: Json, size: str) -> Json:
    """Returns a container's resources with room for the cache. That is pinned memory, so all of it is requested."""

    def plus(amount: str | int, more: Decimal) -> str:
        try:
            return f"{math.ceil((parse_quantity(amount) + more) / 2**20)}Mi"
        except ValueError as error:
            raise Refused(f"the engine's memory, {amount}, is not a quantity such as 64Gi") from error

    cache = parse_quantity(size)
    requests = resources.get("requests", {})
    limits = resources.get("limits", {})
    # Kubernetes takes a limit for the request where there is none.
    requested = requests.get("memory", limits.get("memory", 0))
    requests = requests | {"memory": plus(requested, cache)}
    if "memory" in limits:
        limits = limits | {"memory": plus(limits["memory"], cache + HOST_CACHE_RESERVE_BYTES)}
    return resources | {"requests": requests, "limits": limits}


def engine_resources(spec: BackendSpec, settings: EngineSettings) -> Json:
    resources = spec.resources.manifest() if spec.resources else _default_resources(spec.gpus)
    if spec.gpus:
        resources["limits"] = resources.get("limits", {}) | {gpu_resource(spec, settings): str(spec.gpus)}
    return resources


def gpu_tolerations(spec: BackendSpec, settings: EngineSettings) -> list[Json]:
    """Nodes that offer slices, such as `nvidia.com/mig-1g.10gb`, carry the taint of the vendor's whole GPUs."""
    name = gpu_resource(spec, settings)
    vendor = name.partition("/")[0]
    taints = [name, f"{vendor}/gpu"] if vendor in ("nvidia.com", "amd.com") else [name]
    return [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in dict.fromkeys(taints)]
