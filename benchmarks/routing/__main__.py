"""Runs gateways side by side under loads, on SGLang's real scheduler around a timed model, and prints what they did.

Each gateway gets two engines of its own for each load. Such a fleet takes about 1.3 GB of memory.
"""

import argparse
import dataclasses
from pathlib import Path

from msgspec import json

from benchmarks import gateways, model
from benchmarks.processes import prepare_driver
from benchmarks.routing.contenders import CONTENDERS
from benchmarks.routing.isolation import is_isolated, isolate
from benchmarks.routing.loads import LOADS
from benchmarks.routing.rows import figures_table
from benchmarks.routing.side_by_side import Arm, measure
from benchmarks.routing.trace import TraceLoad, read_trace
from tests.support.timed_engines import install_timed_engines


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.routing",
        description=__doc__,
        epilog=f"Loads: {', '.join(LOADS)}. Gateways: {', '.join(CONTENDERS)}.",
    )
    parser.add_argument("arms", nargs="+", metavar="LOAD:GATEWAY[,GATEWAY...]")
    parser.add_argument("--trace", type=Path, help="a trace in Mooncake's format, for the loads that replay one")
    parser.add_argument("--seconds", type=float, help="instead of each load's own length")
    parser.add_argument("--pace", type=float, help="instead of the load's own multiple of the trace's pace")
    parser.add_argument("--seed", default="1", help="decides the agents' conversations (default: %(default)s)")
    parser.add_argument("--save", type=Path, help="also write the results to this file, as JSON")
    return parser


def chosen_arms(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> list[Arm]:
    arms = []
    for word in arguments.arms:
        load_name, _, contenders = word.partition(":")
        if load_name not in LOADS:
            parser.error(f"{load_name!r} is not a load; choose from {', '.join(LOADS)}")
        load = LOADS[load_name]
        load = dataclasses.replace(load, seconds=arguments.seconds or load.seconds)
        if isinstance(load, TraceLoad):
            if not (arguments.trace and arguments.trace.is_file()):
                parser.error(f"{load_name} needs --trace with the path of a file")
            load = dataclasses.replace(load, pace=arguments.pace or load.pace)
        for contender in contenders.split(","):
            if contender not in CONTENDERS:
                parser.error(f"{contender!r} is not a gateway; choose from {', '.join(CONTENDERS)}")
            arms.append(Arm(load_name, load, contender))
    return arms


def main() -> None:
    parser = make_parser()
    arguments = parser.parse_args()
    arms = chosen_arms(parser, arguments)
    records = read_trace(arguments.trace) if arguments.trace else []
    if not is_isolated():
        model.prepare()
        install_timed_engines()
        for arm in arms:
            if peer := CONTENDERS[arm.contender].peer:
                gateways.installed(peer)
    isolate()
    prepare_driver()
    results = measure(arms, records, arguments.seed)
    if arguments.save:
        arguments.save.write_bytes(json.encode(results))
    for kind in dict.fromkeys(type(row.figures) for row in results.rows):
        print(figures_table([row for row in results.rows if isinstance(row.figures, kind)]), end="\n\n")
    print(
        f"The CPU was {results.busy_share:.0%} busy, which cost an engine up to {results.late_share:.1%} of its time."
    )


if __name__ == "__main__":
    main()
