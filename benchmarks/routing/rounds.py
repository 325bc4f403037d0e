"""The rounds of the whole measurement. A round's arms run at the same time, and every ratio comes from one round."""

import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec import json

from benchmarks import model
from benchmarks.routing.loads import LOADS
from benchmarks.routing.side_by_side import Results
from benchmarks.routing.trace import TraceLoad

KEPT = model.STATE / "rounds"
QUICK_SECONDS = 20


@dataclass(frozen=True)
class Round:
    """Loads, each of which all the contenders get. Six such arms are as much as two cores can keep on time."""

    loads: tuple[str, ...]
    contenders: tuple[str, ...]

    @property
    def needs_trace(self) -> bool:
        return any(isinstance(LOADS[name], TraceLoad) for name in self.loads)


_MAIN = ("lockgate", "dynamo", "smg")
_ON_TRACE = ("lockgate", "dynamo", "smg", "smg-round-robin")

HEADLINE = "agents"
REPEAT = "agents-again"
ROUNDS: Mapping[str, Round] = {
    HEADLINE: Round(("agents",), ("lockgate", "lockgate-120", "3-lockgates", "dynamo-agents", "dynamo", "smg")),
    "mooncake": Round(("mooncake",), _ON_TRACE),
    "mooncake-overload": Round(("mooncake-overload",), _ON_TRACE),
    "fit-and-small": Round(("fit", "small-engines"), _MAIN),
    REPEAT: Round(("agents",), ("lockgate", "dynamo-agents", "dynamo-agents-default", "dynamo", "smg")),
    "shared-and-tools": Round(("shared-prompt", "slow-tools"), _MAIN),
    "forks-and-large": Round(("forks", "large-engines"), _MAIN),
}


def run_round(name: str, trace: Path | None, *, quick: bool, keeps: bool) -> bool:
    """Says whether the round ran to its end. It has a process of its own, since that leaves the machine's network."""
    chosen = ROUNDS[name]
    arms = [f"{load}:{','.join(chosen.contenders)}" for load in chosen.loads]
    command = [sys.executable, "-m", "benchmarks.routing", *arms, "--seed", name]
    if trace:
        command += ["--trace", str(trace)]
    if quick:
        command += ["--seconds", str(QUICK_SECONDS)]
    if keeps:
        KEPT.mkdir(parents=True, exist_ok=True)
        _kept_path(name).unlink(missing_ok=True)
        command += ["--save", str(_kept_path(name))]
    with subprocess.Popen(command, start_new_session=True) as child:
        try:
            return child.wait() == 0
        finally:
            # Only the child can end its engines and gateways.
            child.terminate()
            child.wait()


def kept_results() -> dict[str, Results]:
    """The last results of each round that has run on this machine."""
    paths = {name: _kept_path(name) for name in ROUNDS}
    return {name: json.decode(path.read_bytes(), type=Results) for name, path in paths.items() if path.exists()}


def _kept_path(name: str) -> Path:
    return KEPT / f"{name}.json"
