"""What a section of the benchmark gives: Markdown, and the comparisons that Lockgate is held to."""

import math
from collections.abc import Iterable, Sequence

from msgspec import Struct


class Comparison(Struct, frozen=True):
    measure: str
    against: str
    unit: str
    ours: float
    theirs: float
    target: float
    """The ratio of ours to theirs that must be reached."""
    more_is_better: bool = False
    breaches: tuple[str, ...] = ()
    """What makes it a miss at any ratio."""

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs if self.theirs else math.nan

    @property
    def met(self) -> bool:
        reached = self.ratio >= self.target if self.more_is_better else self.ratio <= self.target
        return reached and not self.breaches


class Section(Struct, frozen=True):
    markdown: str
    comparisons: Sequence[Comparison] = ()
    for_readme: str = ""
    """What goes in the README's block of the section's name, if it has one."""


def figure(value: float) -> str:
    """About three significant digits."""
    size = abs(value)
    return f"{value:,.0f}" if size >= 100 else f"{value:.1f}" if size >= 10 else f"{value:.2f}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]], *, labels: int = 1) -> str:
    """The first `labels` columns are text, and the others figures."""
    rule = ["---"] * labels + ["--:"] * (len(header) - labels)
    lines = ([figure(cell) if isinstance(cell, float) else str(cell) for cell in row] for row in (header, rule, *rows))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
