"""The rounds of the whole measurement. A round's arms run at the same time, and every ratio comes from one round."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from msgspec import json

from benchmarks import model
from benchmarks.routing.loads import LOADS
from benchmarks.routing.side_by_side import Results
from benchmarks.routing.trace import TraceLoad

KEPT = model.STATE / "rounds"
QUICK_SECONDS = 20


Round = Mapping[str, tuple[str, ...]]
"""The contenders under each load. Six or seven such arms are as many as two cores can keep on time."""

_PAIR = ("lockgate", "dynamo")
_MAIN = (*_PAIR, "smg")

HEADLINE = "agents"
REPEAT = "agents-again"
ROUNDS: Mapping[str, Round] = {
    HEADLINE: {"agents": ("lockgate", "lockgate-120", "3-lockgates", "dynamo-agents", "dynamo", "smg")},
    # A busy CPU would add to the time of a first token, so nothing runs beside this load.
    "saturation": {"mooncake": (*_MAIN, "smg-round-robin")},
    "overload": {"mooncake-overload": ("lockgate", "dynamo", "smg-round-robin"), "small-engines": _MAIN},
    "fit": {"fit": _MAIN, "shared-prompt": _PAIR, "forks": _PAIR},
    REPEAT: {"agents": ("lockgate", "dynamo-agents-default", "dynamo", "smg"), "slow-tools": _PAIR},
    "large-engines": {"large-engines": _MAIN},
}


def run_round(name: str, trace: Path | None, *, quick: bool, keeps: bool) -> bool:
    """Says whether the round ran to its end. It has a process of its own, since that leaves the machine's network."""
    arms = [
        f"{load}:{','.join(contenders)}"
        for load, contenders in ROUNDS[name].items()
        if trace or not isinstance(LOADS[load], TraceLoad)
    ]
    if not arms:
        print("This round is left out, since it needs --trace.")
        return True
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
