"""Writes results into a page, between its `<!-- NAME -->` and `<!-- /NAME -->` markers, and draws the chart."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.gateways import PEERS
from benchmarks.tables import Comparison, Section, figure, table

_MET, _MISSED = "#2a7f62", "#c8553d"


def _setting(quick: bool) -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    peers = ", ".join(pin.replace("[proxy]", "").replace("==", " ") for pin in PEERS.values())
    cores = len(os.sched_getaffinity(0))
    line = f"Measured on {cores} virtual cores ({names[0]}), Linux, Python {platform.python_version()}, with {peers}."
    return line + " **This was a `--quick` run, so the figures mean little.**" * quick


def summary(comparisons: Sequence[Comparison]) -> str:
    def amount(value: float, unit: str) -> str:
        return f"{figure(value)} {unit}".strip()

    rows = [
        [
            *(each.measure, each.against, amount(each.ours, each.unit), amount(each.theirs, each.unit)),
            f"{each.ratio:.2f}×",
            f"{'≥' if each.more_is_better else '≤'} {each.target:g}×",
            "met" if each.met else "**missed**",
        ]
        for each in comparisons
    ]
    return table(["Measure", "Against", "Lockgate", "Theirs", "Ratio", "Goal", ""], rows, labels=2)


def _draw(comparisons: Sequence[Comparison], path: Path) -> None:
    labels = [f"{each.measure}{' (inverted)' * each.more_is_better}, against {each.against}" for each in comparisons]
    ratios = [1 / each.ratio if each.more_is_better else each.ratio for each in comparisons]
    goals = [1 / each.target if each.more_is_better else each.target for each in comparisons]
    chart = Figure(figsize=(10, 1.2 + 0.3 * len(labels)), layout="constrained")
    axes = chart.subplots()
    axes.barh(labels, ratios, color=[_MET if each.met else _MISSED for each in comparisons])
    axes.scatter(goals, labels, marker="|", s=220, color="black", label="goal")
    for row, ratio in enumerate(ratios):
        axes.text(1, row, f"{ratio:.2f}×", transform=axes.get_yaxis_transform(), va="center")
    axes.invert_yaxis()
    axes.margins(x=0.03, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Lockgate's figure divided by theirs; lower is better")
    chart.legend(loc="outside lower left", frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lockgate"}):
        chart.savefig(path, metadata={"Date": None})


def publish(page: Path, sections: Mapping[str, Section], *, quick: bool) -> None:
    blocks = {name: section.markdown for name, section in sections.items()} | {"setting": _setting(quick)}
    if comparisons := [each for section in sections.values() for each in section.comparisons]:
        blocks["summary"] = summary(comparisons)
        _draw(comparisons, page.with_suffix(".svg"))
    text = page.read_text(encoding="utf-8")
    for name, block in blocks.items():
        before, opening, rest = text.partition(f"<!-- {name} -->")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        if not closing:
            raise ValueError(f"{page} has no block named {name}")
        text = f"{before}{opening}\n\n{block}\n\n{closing}{after}"
    page.write_text(text, encoding="utf-8")
