"""Compares the gateway's CPU cost in this checkout with that in another, in about a minute and a half.

Both gateways run at once, on this checkout's Python environment and the same simulated engines. They take turns at
each load, so a change in the machine's speed touches both alike.
"""

import argparse
import io
import subprocess
import sys
import tarfile
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import uvloop

from benchmarks import model
from benchmarks.cpu import BURST, LOADS, NEW, PACED, SAME_PACED, SHORT, WARM, microseconds
from benchmarks.gateways import backend, lockgates
from benchmarks.load import measure, warm_up
from benchmarks.processes import Stage, prepare_driver
from benchmarks.tables import table

ROOT = Path(__file__).parents[1]
ROWS = {"same": SAME_PACED, "burst": BURST, "paced": PACED, "short": SHORT, "warm": WARM, "new": NEW}
SAMPLE_SECONDS = 0.5
WORST_RATIO = 1.1


def find_checkout(name: str, scratch: Path) -> Path:
    """Gives the folder that `name` is or, for a git revision, exports its gateway into `scratch`."""
    if Path(name, "gateway/lockgate").is_dir():
        return Path(name).resolve()
    export = subprocess.run(["git", "archive", name, "gateway"], cwd=ROOT, capture_output=True)
    if export.returncode:
        sys.exit(f"{name} is neither a checkout of Lockgate nor a git revision")
    with tarfile.open(fileobj=io.BytesIO(export.stdout)) as archive:
        archive.extractall(scratch)
    return scratch


async def take_samples(
    checkouts: list[tuple[Path, list[str]]], rows: list[str], rounds: int
) -> list[dict[str, list[float]]]:
    """Gives, for each checkout with its flags and for each row, the microseconds of CPU in each round."""
    samples: list[dict[str, list[float]]] = [defaultdict(list) for _ in checkouts]
    with Stage(pinned=True) as stage:
        engines = await stage.engines(http=2)
        gateways = [
            lockgates(stage, [backend(engines.http)], checkout=checkout, flags=flags)[0]
            for checkout, flags in checkouts
        ]
        for gateway in gateways:
            await gateway.ready()
            await measure(gateway, LOADS[SHORT], SAMPLE_SECONDS)
        turns = list(zip(gateways, samples, strict=True))
        for _ in range(rounds):
            for row in rows:
                for gateway, own_samples in turns:
                    await measure(gateway, warm_up(paced=row == PACED), 0)
                    sample = await measure(gateway, LOADS[row], SAMPLE_SECONDS)
                    own_samples[row].append(microseconds(row, sample))
            # Neither gateway always goes first.
            turns.reverse()
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("other", help="a git revision, or the folder of another checkout")
    parser.add_argument("--other-flags", default="", help="more flags for the other gateway, to measure a setting")
    parser.add_argument("--row", action="append", choices=ROWS, help="run only this; may be repeated")
    parser.add_argument("--rounds", type=int, default=6, help="each takes about 15 s (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    rows = [ROWS[name] for name in arguments.row or ROWS]
    prepare_driver()
    model.prepare()
    with tempfile.TemporaryDirectory(prefix="lockgate-compare-") as scratch:
        other = find_checkout(arguments.other, Path(scratch))
        theirs, ours = uvloop.run(
            take_samples([(other, arguments.other_flags.split()), (ROOT, [])], rows, arguments.rounds)
        )

    lines = []
    worse = []
    for row in rows:
        ratios = [own / their for own, their in zip(ours[row], theirs[row], strict=True)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        lines.append([row, median(theirs[row]), median(ours[row]), median(ratios), spread])
        if median(ratios) > WORST_RATIO:
            worse.append(row)
    print(table(["µs of CPU", arguments.other, "This checkout", "Ratio, median", "Ratio, range"], lines))
    if worse:
        sys.exit(f"More than {WORST_RATIO - 1:.0%} worse: {'; '.join(worse)}")


main()
