"""Installs the peers, measures every gateway on like engines, and rewrites the figures in the docs."""

import argparse
import sys
import time
from pathlib import Path

import uvloop

from benchmarks import cpu, features, model, report, streams
from benchmarks.gateways import LAUNCHERS
from benchmarks.options import Options
from benchmarks.processes import prepare_driver
from benchmarks.routing import section as routing
from benchmarks.routing.rounds import ROUNDS

ROUTING = "routing"
COST_SECTIONS = {"cpu": cpu.run, "streams": streams.run, "features": features.run}
COST_PEERS = ("smg", "sglang-router", "litellm")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--section", action="append", choices=[ROUTING, *COST_SECTIONS], help="may be repeated")
    parser.add_argument("--round", action="append", choices=ROUNDS, help="only this round of routing; may be repeated")
    parser.add_argument("--trace", type=Path, help="a trace in Mooncake's format; without one its loads are left out")
    parser.add_argument("--gateway", action="append", choices=LAUNCHERS, help="only this, not in routing; only prints")
    parser.add_argument("--quick", action="store_true", help="short runs to see that everything works; only prints")
    parser.add_argument("--no-publish", action="store_true", help="only print")
    parser.add_argument("--republish", action="store_true", help="measure nothing; write the kept rounds' figures")
    return parser


def chosen_sections(arguments: argparse.Namespace) -> list[str]:
    if arguments.section:
        return list(arguments.section)
    if arguments.round:
        return [ROUTING]
    return list(COST_SECTIONS) if arguments.gateway else [ROUTING, *COST_SECTIONS]


def run_cost_section(name: str, options: Options, *, publishes: bool) -> None:
    began = time.monotonic()
    section = uvloop.run(COST_SECTIONS[name](options))
    markdown = report.render(section)
    print(f"\n## {name} ({time.monotonic() - began:.0f} s)\n\n{markdown}\n", flush=True)
    if publishes:
        report.rewrite(report.PAGE, {name: markdown, "setting": report.setting(COST_PEERS)})
    if publishes and section.for_readme:
        report.rewrite(report.ROOT / "README.md", {name: section.for_readme})


def main() -> None:
    parser = make_parser()
    arguments = parser.parse_args()
    sections = chosen_sections(arguments)
    if arguments.trace and not arguments.trace.is_file():
        parser.error(f"{arguments.trace} is not a file")
    if arguments.gateway and ROUTING in sections:
        parser.error("to choose the gateways of a routing run, use `python -m benchmarks.routing`")
    if arguments.republish:
        routing.publish()
        return
    options = Options(arguments.gateway or list(LAUNCHERS), arguments.quick)
    publishes = not (arguments.no_publish or arguments.gateway or arguments.quick)

    prepare_driver()
    model.prepare()
    failed: list[str] = []
    for name in sections:
        if name == ROUTING:
            rounds = arguments.round or list(ROUNDS)
            failed = routing.run(rounds, arguments.trace, quick=options.quick, publishes=publishes)
        else:
            run_cost_section(name, options, publishes=publishes)
    if failed:
        sys.exit(f"These rounds failed: {', '.join(failed)}")


main()
