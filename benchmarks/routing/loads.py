"""Every load by its name. Each is sized for a fleet of two engines."""

from collections.abc import Mapping

from benchmarks.routing.agents import AgentLoad, heavy_tailed_tool
from benchmarks.routing.trace import TraceLoad
from tests.support.timed_engines import Hardware, Speeds

FLEET_ENGINES = 2

_SMALL_AND_SLOW = Hardware(Speeds(prefill_tokens_per_second=12_000, step_seconds=0.025), cache_tokens=250_000)
_LARGE_AND_FAST = Hardware(
    Speeds(prefill_tokens_per_second=40_000, seconds_per_context_token=2.5e-8), cache_tokens=700_000
)

Load = AgentLoad | TraceLoad

LOADS: Mapping[str, Load] = {
    "agents": AgentLoad("48 agents", agents=48, seconds=540, starts_midway=False, short_chats_per_second=0.5),
    "fit": AgentLoad("16 agents, which fit", agents=16),
    "shared-prompt": AgentLoad("Shared system prompt", agents=80, shared_tokens=15_000),
    "slow-tools": AgentLoad("Long, heavy-tailed tools", agents=48, seconds=540, tool_seconds=heavy_tailed_tool),
    "forks": AgentLoad("Forks and compaction", agents=48, fork_chance=0.1, compacts_after_turns=12),
    "small-engines": AgentLoad("Small, slow engines", agents=26, hardware=_SMALL_AND_SLOW),
    "large-engines": AgentLoad("Large, fast engines", agents=76, hardware=_LARGE_AND_FAST),
    # Two engines answer about 1.9 of the trace's requests a second. These paces bring 1.63 and 2.85.
    "mooncake": TraceLoad("Near saturation", pace=0.55, seconds=300),
    "mooncake-overload": TraceLoad("1.5 times capacity", pace=0.93, seconds=180),
}
