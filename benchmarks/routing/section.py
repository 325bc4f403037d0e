"""The routing section: runs rounds, and writes what they gave into docs/performance.md, its chart and the README."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import report
from benchmarks.routing import chart, goals
from benchmarks.routing.agents import AgentFigures
from benchmarks.routing.goals import Goal
from benchmarks.routing.loads import LOADS
from benchmarks.routing.rounds import HEADLINE, REPEAT, kept_results, run_round
from benchmarks.routing.rows import figures_table
from benchmarks.routing.side_by_side import Results, Row
from benchmarks.routing.trace import TraceFigures
from benchmarks.tables import Comparison, figure

README = report.ROOT / "README.md"
CHART = report.PAGE.with_suffix(".svg")

_NOT_RUN = "Not measured."


def run(names: Sequence[str], trace: Path | None, *, quick: bool, publishes: bool) -> list[str]:
    """Gives the rounds that failed. The pages are rewritten after each, so a run that is cut short loses only one."""
    failed = []
    for name in names:
        print(f"\n## routing: {name}\n", flush=True)
        began = time.monotonic()
        if not run_round(name, trace, quick=quick, keeps=publishes):
            failed.append(name)
        print(f"The round took {time.monotonic() - began:.0f} s.", flush=True)
        if publishes:
            publish()
    return failed


def publish() -> None:
    """Rewrites the pages from the rounds that are kept on this machine."""
    rounds = kept_results()
    if HEADLINE not in rounds:
        print(f"The pages are rewritten once the round {HEADLINE} has run on this machine.")
        return
    comparisons = goals.comparisons(rounds)
    others = [row for results in rounds.values() for row in results.rows if row.load != "agents"]
    others.sort(key=lambda row: list(LOADS).index(row.load))
    other_agents = [row for row in others if isinstance(row.figures, AgentFigures)]
    on_trace = [row for row in others if isinstance(row.figures, TraceFigures)]
    late_share = max(results.late_share for results in rounds.values())
    lateness = f"No engine lost more than {late_share:.1%} of its time to waits for the CPU."
    blocks = {
        "goals": report.summary(list(comparisons.values())),
        "agents": _runs_table(rounds),
        "other-agents": figures_table(other_agents) if other_agents else _NOT_RUN,
        "mooncake": figures_table(on_trace) if on_trace else _NOT_RUN,
        "routing-setting": f"{report.setting(['dynamo', 'smg'])}\n{lateness}",
    }
    report.rewrite(report.PAGE, blocks)
    report.rewrite(README, {"headline": _headline(comparisons)})
    chart.draw(rounds[HEADLINE].rows, other_agents, CHART)
    print(f"\n{blocks['goals']}\n", flush=True)


def _runs_table(rounds: Mapping[str, Results]) -> str:
    rows: list[Row] = []
    labels: list[str] = []
    for label, name in ("First", HEADLINE), ("Second", REPEAT):
        own = rounds[name].under("agents") if name in rounds else []
        rows += own
        labels += [label] * len(own)
    return figures_table(rows, labels, heading="Run")


def _headline(comparisons: Mapping[Goal, Comparison]) -> str:
    """Of the two runs, it names the lower ratio."""
    ratio = min(comparisons[goal].ratio for goal in (goals.FIRST_RUN, goals.SECOND_RUN) if goal in comparisons)
    lines = [
        f"When agents' conversations outgrow the cache, the same engines finish **{ratio:.1f} times as many turns**",
        "as behind the better of smg and NVIDIA Dynamo's `kv` router, with no help from the client.",
        f"If a turn may wait two minutes instead of one, it is {comparisons[goals.PATIENT].ratio:.1f} times.",
    ]
    if goals.NEAR_SATURATION in comparisons:
        first_token = comparisons[goals.NEAR_SATURATION]
        lines.append(
            f"On the Mooncake chat trace near saturation, a first token takes {figure(first_token.ours)} s on average,"
            f" against Dynamo's {figure(first_token.theirs)} s."
        )
    return "\n".join(lines)
