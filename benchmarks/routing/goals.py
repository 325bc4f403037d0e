"""What Lockgate's routing is held to, against which peer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from benchmarks.routing.agents import AgentFigures
from benchmarks.routing.contenders import CONTENDERS
from benchmarks.routing.rounds import HEADLINE, REPEAT
from benchmarks.routing.side_by_side import Results, Row
from benchmarks.tables import Comparison

PLAIN_PEERS = tuple(name for name, each in CONTENDERS.items() if each.peer and not each.needs_sessions)
"""Like Lockgate, these get no help from the client."""


@dataclass(frozen=True)
class Measure:
    """One field of a row's figures."""

    field: str
    unit: str
    more_is_better: bool = False

    def of(self, row: Row) -> float:
        return float(getattr(row.figures, self.field))


TURNS = Measure("turns_per_second", "", more_is_better=True)
MEDIAN_TURN = Measure("median_turn", "s")
SHORT_CHATS = Measure("p99_short_first_token", "s")
MEAN_FIRST_TOKEN = Measure("mean_first_token", "s")
P99_FIRST_TOKEN = Measure("p99_first_token", "s")
WHOLE_REQUEST = Measure("mean_whole", "s")
ON_TARGET = Measure("on_target_per_second", "", more_is_better=True)


@dataclass(frozen=True)
class Goal:
    """A ratio of our figure to the best of the rivals' that ran in the same round."""

    title: str
    round: str
    load: str
    measure: Measure
    target: float
    ours: str = "lockgate"
    rivals: tuple[str, ...] = PLAIN_PEERS
    longest_turn: float | None = None
    allows_refusals: bool = False

    def compare(self, results: Results) -> Comparison:
        rows = {row.contender: row for row in results.under(self.load)}
        choose = max if self.measure.more_is_better else min
        best = choose((rows[name] for name in self.rivals if name in rows), key=self.measure.of)
        return Comparison(
            measure=self.title,
            against=CONTENDERS[best.contender].title,
            unit=self.measure.unit,
            ours=self.measure.of(rows[self.ours]),
            theirs=self.measure.of(best),
            target=self.target,
            more_is_better=self.measure.more_is_better,
            breaches=tuple(self._breaches(rows[self.ours])),
        )

    def _breaches(self, row: Row) -> Iterator[str]:
        figures = row.figures
        if figures.errors and not self.allows_refusals:
            yield f"{figures.errors} errors"
        if self.longest_turn and isinstance(figures, AgentFigures) and figures.longest_turn > self.longest_turn:
            yield f"a turn took {figures.longest_turn:.1f} s"


_AGENT_AWARE = ("dynamo-agents",)
_DYNAMO = ("dynamo",)

FIRST_RUN = Goal("Agent turns a second, none over 65 s", HEADLINE, "agents", TURNS, 2, longest_turn=65)
SECOND_RUN = Goal("↳ second run", REPEAT, "agents", TURNS, 2, longest_turn=65)
PATIENT = Goal(
    "↳ `queueSeconds: 120`, none over 125 s", HEADLINE, "agents", TURNS, 2.8, ours="lockgate-120", longest_turn=125
)
NEAR_SATURATION = Goal(
    "Mooncake near saturation: mean first token", "saturation", "mooncake", MEAN_FIRST_TOKEN, 0.7, rivals=_DYNAMO
)
GOALS = (
    FIRST_RUN,
    SECOND_RUN,
    PATIENT,
    Goal("↳ against a router that is given session ids", HEADLINE, "agents", TURNS, 1, rivals=_AGENT_AWARE),
    Goal("↳ three gateway processes", HEADLINE, "agents", TURNS, 0.9, ours="3-lockgates", rivals=("lockgate",)),
    Goal("Short chats beside them: p99 first token", HEADLINE, "agents", SHORT_CHATS, 0.5),
    Goal("Agents that fit: turns a second", "fit", "fit", TURNS, 1),
    Goal("↳ median turn", "fit", "fit", MEDIAN_TURN, 1),
    NEAR_SATURATION,
    Goal("↳ p99 first token", "saturation", "mooncake", P99_FIRST_TOKEN, 1, rivals=_DYNAMO),
    Goal("↳ mean whole request", "saturation", "mooncake", WHOLE_REQUEST, 1, rivals=_DYNAMO),
    Goal(
        "Mooncake at 1.5 times capacity: requests a second on target",
        round="overload",
        load="mooncake-overload",
        measure=ON_TARGET,
        target=2,
        allows_refusals=True,
    ),
)


def comparisons(rounds: Mapping[str, Results]) -> dict[Goal, Comparison]:
    """A goal whose load has not run is left out."""
    measured = [goal for goal in GOALS if goal.round in rounds and rounds[goal.round].under(goal.load)]
    return {goal: goal.compare(rounds[goal.round]) for goal in measured}
