"""Runs contenders at the same time, each with its own new fleet, so that the machine's state touches all alike."""

import asyncio
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass

import psutil
import uvloop
from msgspec import Struct

from benchmarks import model
from benchmarks.processes import Stage
from benchmarks.routing.agents import AgentFigures, Agents
from benchmarks.routing.asking import Client
from benchmarks.routing.contenders import CONTENDERS, Fleet
from benchmarks.routing.dynamo import PAGE_TOKENS
from benchmarks.routing.loads import FLEET_ENGINES, Load
from benchmarks.routing.trace import Record, TraceFigures, TraceLoad, replay
from tests.support.timed_engines import WORD, forked_engines, most_late_seconds

# Every contender's engines get these.
ENGINE_FLAGS = (
    *("--served-model-name", model.NAME),
    *("--page-size", str(PAGE_TOKENS)),
    *("--stream-interval", "4"),
    "--enable-cache-report",
)
SETTLE_SECONDS = 5
"""In this time every gateway finds all its engines and peers."""
STAGGER_SECONDS = 2.5
"""The arms start spread over this time, so that a trace's bursts do not compete for the processor."""


@dataclass(frozen=True)
class Arm:
    """One contender under one load."""

    load_name: str
    load: Load
    contender: str


class Row(Struct, frozen=True):
    """What an arm gave."""

    load: str
    contender: str
    figures: AgentFigures | TraceFigures


class Results(Struct, frozen=True):
    """What arms gave that ran at the same time."""

    rows: list[Row]
    busy_share: float
    """How much of the machine's CPU was in use."""
    late_share: float
    """The most of its time that any engine lost to a wait for the CPU. Above a few hundredths, figures are too low."""

    def under(self, load: str) -> list[Row]:
        return [row for row in self.rows if row.load == load]


def measure(arms: Sequence[Arm], records: list[Record], seed: str) -> Results:
    hardware = [arm.load.hardware for arm in arms for _ in range(FLEET_ENGINES)]
    with forked_engines(hardware, ENGINE_FLAGS) as engines:
        fleets = [engines[start : start + FLEET_ENGINES] for start in range(0, len(engines), FLEET_ENGINES)]
        return uvloop.run(_measure(arms, fleets, records, seed))


async def _measure(arms: Sequence[Arm], fleets: Sequence[Fleet], records: list[Record], seed: str) -> Results:
    async def run(arm: Arm, client: Client, delay: float) -> Row:
        await asyncio.sleep(delay)
        figures: AgentFigures | TraceFigures
        if isinstance(arm.load, TraceLoad):
            figures = await replay(arm.load, records, client)
        else:
            names_sessions = CONTENDERS[arm.contender].needs_sessions
            figures = await Agents(arm.load, client, seed=seed, names_sessions=names_sessions).run()
        for fault, count in client.faults.most_common(3):
            print(f"{arm.contender} under {arm.load_name}, {count} times: {fault}", file=sys.stderr)
        return Row(arm.load_name, arm.contender, figures)

    with Stage(pinned=False) as stage:
        launched = [CONTENDERS[arm.contender].launch(stage, fleet) for arm, fleet in zip(arms, fleets, strict=True)]
        clients = []
        for gateways in launched:
            clients.append(Client([(await gateway.ready(text=WORD * 2)).port for gateway in gateways]))
        await asyncio.sleep(SETTLE_SECONDS)
        delays = [STAGGER_SECONDS * number / len(arms) for number in range(len(arms))]
        psutil.cpu_percent()
        began = time.monotonic()
        rows = await asyncio.gather(*map(run, arms, clients, delays))
        stage.check()
        late_seconds = max(map(most_late_seconds, fleets))
        return Results(
            rows, busy_share=psutil.cpu_percent() / 100, late_share=late_seconds / (time.monotonic() - began)
        )
