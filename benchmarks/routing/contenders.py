"""The gateways that are compared, with their settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from benchmarks import gateways
from benchmarks.gateways import Gateway
from benchmarks.processes import Stage
from benchmarks.routing import dynamo
from lockgate.table import Limits
from tests.support.timed_engines import ForkedEngine

Fleet = Sequence[ForkedEngine]


@dataclass(frozen=True)
class Contender:
    """One way to put a gateway in front of a fleet."""

    title: str
    launch: Callable[[Stage, Fleet], list[Gateway]]
    peer: str | None = None
    """What must be installed for it."""
    needs_sessions: bool = False
    """Clients tell it which conversation a request belongs to, and when that ends."""


def _lockgate(stage: Stage, fleet: Fleet, count: int = 1, **limits: float) -> list[Gateway]:
    backend = gateways.backend([engine.url for engine in fleet])
    return gateways.lockgates(stage, [backend], count, limits=Limits(**limits))


def _smg(policy: str) -> Contender:
    # With these, smg refuses nothing and sends a new engine its full share at once.
    flags = ("--disable-worker-overload-protection", "--worker-warmup-secs", 0, "--worker-warmup-divert-every", 0)

    def launch(stage: Stage, fleet: Fleet) -> list[Gateway]:
        return [gateways.smg_http(stage, [engine.url for engine in fleet], *flags, policy=policy)]

    return Contender(f"smg, `{policy}`", launch, peer="smg")


def _dynamo_agents(title: str, *flags: object) -> Contender:
    return Contender(title, partial(dynamo.agent_router, flags=flags), peer="dynamo", needs_sessions=True)


CONTENDERS: Mapping[str, Contender] = {
    "lockgate": Contender("Lockgate", _lockgate),
    "lockgate-120": Contender("Lockgate, `queueSeconds: 120`", partial(_lockgate, queue_seconds=120)),
    "3-lockgates": Contender("3 × Lockgate", partial(_lockgate, count=3)),
    "dynamo": Contender("Dynamo, `kv`", dynamo.kv_router, peer="dynamo"),
    "dynamo-agents": _dynamo_agents("Dynamo, agent-aware, 45 s", "--resume-timeout-seconds", 45),
    "dynamo-agents-default": _dynamo_agents("Dynamo, agent-aware, defaults"),
    "smg": _smg("cache_aware"),
    "smg-round-robin": _smg("round_robin"),
}
