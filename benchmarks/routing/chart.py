"""Draws agents' turns a second: under the headline load, and under the others."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from benchmarks.routing.agents import AgentFigures
from benchmarks.routing.contenders import CONTENDERS
from benchmarks.routing.loads import LOADS
from benchmarks.routing.side_by_side import Row

_COLOURS = {None: "#1f7a5a", "dynamo": "#66788f", "smg": "#c2b59b"}
_FOOTNOTE = "Two engines for each bar. The scheduler is SGLang's own; the model's timing is simulated."


def _title(row: Row) -> str:
    return CONTENDERS[row.contender].title.replace("`", "")


def _colour(row: Row) -> str:
    return _COLOURS[CONTENDERS[row.contender].peer]


def _figures(row: Row) -> AgentFigures:
    assert isinstance(row.figures, AgentFigures)
    return row.figures


def _titled(panel: SubFigure, title: str) -> Axes:
    panel.suptitle(title, x=0.01, horizontalalignment="left", weight="bold")
    return panel.subplots()


def _draw_headline(axes: Axes, rows: Sequence[Row]) -> None:
    figures = [_figures(row) for row in rows]
    turns = [each.turns_per_second for each in figures]
    bars = axes.barh([_title(row) for row in rows], turns, color=[_colour(row) for row in rows])
    labels = [f"{each.turns_per_second:.2f}   (longest turn {each.longest_turn:.0f} s)" for each in figures]
    axes.bar_label(bars, labels, padding=5)
    axes.invert_yaxis()
    axes.set_xlim(0, max(turns) * 1.4)
    axes.set_xticks([])
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def _draw_others(axes: Axes, rows: Sequence[Row]) -> None:
    loads = list(dict.fromkeys(row.load for row in rows))
    contenders = list(dict.fromkeys(row.contender for row in rows))
    width = 0.84 / len(contenders)
    for number, contender in enumerate(contenders):
        own = [row for row in rows if row.contender == contender]
        offset = (number - (len(contenders) - 1) / 2) * width
        places = [loads.index(row.load) + offset for row in own]
        turns = [_figures(row).turns_per_second for row in own]
        bars = axes.bar(places, turns, width, color=_colour(own[0]), label=_title(own[0]))
        axes.bar_label(bars, fmt="%.1f", fontsize=9)
    axes.set_xticks(range(len(loads)), [textwrap.fill(LOADS[load].title, 16) for load in loads])
    axes.set_yticks([])
    axes.margins(x=0.01, y=0.35)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.legend(frameon=False, ncols=len(contenders), loc="upper right", fontsize=9)


def draw(headline: Sequence[Row], others: Sequence[Row], path: Path) -> None:
    chart = Figure(figsize=(9.5, 6.2 if others else 3), layout="constrained")
    panels = chart.subfigures(2 if others else 1, squeeze=False).flatten()
    _draw_headline(_titled(panels[0], "Agent turns a second, when conversations outgrow the cache"), headline)
    if others:
        _draw_others(_titled(panels[1], "Turns a second under other loads"), others)
    chart.supxlabel(_FOOTNOTE, fontsize=9, color="dimgrey")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lockgate"}):
        chart.savefig(path, metadata={"Date": None})
