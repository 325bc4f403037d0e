"""Writes results into a page, between its `<!-- NAME -->` and `<!-- /NAME -->` markers."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.gateways import PEERS
from benchmarks.tables import Comparison, Section, figure, table

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "performance.md"


def setting(peers: Sequence[str]) -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    pins = ", ".join(PEERS[peer].replace("[proxy]", "").replace("==", " ") for peer in peers)
    cores = len(os.sched_getaffinity(0))
    return f"Measured on {cores} virtual cores ({names[0]}), Linux, Python {platform.python_version()}, with {pins}."


def summary(comparisons: Sequence[Comparison]) -> str:
    def amount(value: float, unit: str) -> str:
        return f"{figure(value)} {unit}".strip()

    rows = [
        [
            *(each.measure, each.against, amount(each.ours, each.unit), amount(each.theirs, each.unit)),
            f"{each.ratio:.2f}×",
            f"{'≥' if each.more_is_better else '≤'} {each.target:g}×",
            "met" if each.met else ", ".join(["**missed**", *each.breaches]),
        ]
        for each in comparisons
    ]
    return table(["Measure", "Against", "Lockgate", "Theirs", "Ratio", "Goal", ""], rows, labels=2)


def render(section: Section) -> str:
    """The section's figures, and then its goals."""
    return f"{section.markdown}\n\n{summary(section.comparisons)}" if section.comparisons else section.markdown


def rewrite(page: Path, blocks: Mapping[str, str]) -> None:
    text = page.read_text(encoding="utf-8")
    for name, block in blocks.items():
        before, opening, rest = text.partition(f"<!-- {name} -->")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        if not closing:
            raise ValueError(f"{page} has no block named {name}")
        text = f"{before}{opening}\n\n{block}\n\n{closing}{after}"
    page.write_text(text, encoding="utf-8")
