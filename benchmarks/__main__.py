"""Installs the peers, measures every gateway on the same engines, and rewrites the tables of docs/performance.md."""

import argparse
import time

import uvloop

from benchmarks import cpu, features, model, report, streams
from benchmarks.gateways import LAUNCHERS
from benchmarks.options import Options
from benchmarks.processes import prepare_driver

SECTIONS = {"cpu": cpu.run, "streams": streams.run, "features": features.run}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--section", action="append", choices=SECTIONS, help="run only this; may be repeated")
    parser.add_argument("--gateway", action="append", choices=LAUNCHERS, help="run only this, and only print")
    parser.add_argument("--quick", action="store_true", help="short runs to see that everything works; only print")
    parser.add_argument("--no-publish", action="store_true", help="only print")
    arguments = parser.parse_args()
    options = Options(arguments.gateway or list(LAUNCHERS), arguments.quick)
    publishes = not (arguments.no_publish or arguments.gateway or arguments.quick)

    prepare_driver()
    model.prepare()
    for name in arguments.section or SECTIONS:
        began = time.monotonic()
        markdown = report.render(uvloop.run(SECTIONS[name](options)))
        print(f"\n## {name} ({time.monotonic() - began:.0f} s)\n\n{markdown}\n", flush=True)
        if publishes:
            report.rewrite(report.PAGE, {name: markdown, "setting": report.setting()})


main()
