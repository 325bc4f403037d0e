"""Tables of what each contender did under each load."""

from collections.abc import Sequence

from benchmarks.routing.agents import AgentFigures
from benchmarks.routing.contenders import CONTENDERS
from benchmarks.routing.loads import LOADS
from benchmarks.routing.side_by_side import Row
from benchmarks.routing.trace import TraceFigures
from benchmarks.tables import table


def _agent_cells(figures: AgentFigures) -> dict[str, object]:
    cells: dict[str, object] = {
        "Turns a second": figures.turns_per_second,
        "Median turn, s": figures.median_turn,
        "Longest turn, s": figures.longest_turn,
        "Least-served agent": f"{figures.least_served_share:.0%}",
        "Cache hits": f"{figures.cache_hits:.0%}",
        "Errors": figures.errors,
    }
    if figures.p99_short_first_token is not None:
        cells["Short chats' first token, p99, s"] = figures.p99_short_first_token
    return cells


def _trace_cells(figures: TraceFigures) -> dict[str, object]:
    return {
        "Requests a second": figures.requests_per_second,
        "Answered": figures.answered_per_second,
        "On target": figures.on_target_per_second,
        "First token, mean, s": figures.mean_first_token,
        "p99, s": figures.p99_first_token,
        "Longest, s": figures.longest_first_token,
        "Whole request, mean, s": figures.mean_whole,
        "Cache hits": f"{figures.cache_hits:.0%}",
        "Refused or failed": figures.errors,
    }


def figures_table(rows: Sequence[Row], labels: Sequence[str] | None = None, heading: str = "Load") -> str:
    """The first column holds `labels`, or else the loads' titles."""
    labels = labels or [LOADS[row.load].title for row in rows]
    cells = [
        _agent_cells(row.figures) if isinstance(row.figures, AgentFigures) else _trace_cells(row.figures)
        for row in rows
    ]
    columns = list(dict.fromkeys(column for own in cells for column in own))
    lines = [
        [label, CONTENDERS[row.contender].title, *(own.get(column, "") for column in columns)]
        for label, row, own in zip(labels, rows, cells, strict=True)
    ]
    return table([heading, "Gateway", *columns], lines, labels=2)
