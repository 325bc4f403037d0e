"""How many streams of 50 tokens a second one core holds."""

from dataclasses import dataclass

from benchmarks.client import WrongAnswer
from benchmarks.engines.jobs import PACED_SECONDS
from benchmarks.gateways import LAUNCHERS, LITELLM, LOCKGATE, LOCKGATE_GRPC, Gateway
from benchmarks.load import chat_load, measure, percentile, short_chat, warm_up
from benchmarks.options import Options
from benchmarks.processes import Engines, Stage
from benchmarks.tables import Comparison, Section, table

GAP_LIMIT = 0.1
FIRST_TOKEN_LIMIT = 0.5
TOKENS = 200
RAMP_SECONDS = 1.5
FEWEST_STREAMS = 500.0
MOST_STREAMS = 3500.0
OWN_INTERVAL = f"{LOCKGATE}, own interval"


@dataclass(frozen=True)
class Trial:
    streams: int
    p50_gap: float
    p99_gap: float
    p99_first_token: float
    p99_seconds: float
    gateway_busy: float
    driver_busy: float

    @property
    def held(self) -> bool:
        """A gateway that falls behind can still show short gaps, so the streams must also start and end on time."""
        kept_pace = self.p99_seconds - self.p99_first_token < 1.1 * TOKENS * PACED_SECONDS
        return self.p99_gap < GAP_LIMIT and self.p99_first_token < FIRST_TOKEN_LIMIT and kept_pace


async def _try(gateway: Gateway, engines: Engines, streams: int, *, same_events: bool) -> Trial:
    if not same_events:
        await measure(gateway, warm_up(paced=True), 0)
    load = chat_load(streams, TOKENS, short_chat, stream=True, paced=True, same_events=same_events)
    sample = await measure(gateway, load, 0, ramp_seconds=RAMP_SECONDS, drivers=[engines.process])
    gaps, stream_seconds = sample.gaps, TOKENS * PACED_SECONDS
    return Trial(
        streams,
        percentile(gaps, 0.5),
        percentile(gaps, 0.99),
        percentile([answer.first_token_seconds for answer in sample.answers], 0.99),
        percentile([answer.seconds for answer in sample.answers], 0.99),
        sample.cpu_seconds / stream_seconds,
        sample.driver_cpu_seconds / stream_seconds,
    )


async def run(options: Options) -> Section:
    launched = [name for name in options.gateways if name not in (LITELLM, LOCKGATE_GRPC)]
    names = [*launched, OWN_INTERVAL] if LOCKGATE in launched else launched
    best: dict[str, Trial] = {}
    # A bisection on a logarithmic scale for each gateway, all in turn.
    bounds = dict.fromkeys(names, (FEWEST_STREAMS, MOST_STREAMS / (4 if options.quick else 1)))
    with Stage(pinned=True) as stage:
        engines = await stage.engines(http=2, grpc=2)
        gateways = {name: await LAUNCHERS[name](stage, engines).ready() for name in launched}
        for gateway in gateways.values():
            await measure(gateway, warm_up(paced=False), 0)
        if LOCKGATE in gateways:
            gateways[OWN_INTERVAL] = gateways[LOCKGATE]
        for _ in range(1 if options.quick else 4):
            for name, (low, high) in bounds.items():
                middle = (low * high) ** 0.5
                try:
                    trial = await _try(gateways[name], engines, round(middle), same_events=name != OWN_INTERVAL)
                except (WrongAnswer, ConnectionError, TimeoutError) as error:
                    print(f"{name}, {middle:.0f} streams: {error!r}")
                    bounds[name] = low, middle
                    continue
                print(f"{name}: {trial.streams} streams {'held' if trial.held else 'not held'}. {trial}", flush=True)
                bounds[name] = (middle, high) if trial.held else (low, middle)
                if trial.held:
                    best[name] = trial

    header = ["", "Streams held", "Gap p50, ms", "Gap p99, ms", "Gateway's core", "Engines' and clients' core"]
    rows = [
        [name, f"{t.streams:,}", t.p50_gap * 1000, t.p99_gap * 1000, f"{t.gateway_busy:.0%}", f"{t.driver_busy:.0%}"]
        if (t := best.get(name))
        else [name, f"under {bounds[name][1]:,.0f}", "", "", "", ""]
        for name in names
    ]
    peer = max(best.keys() - {LOCKGATE, OWN_INTERVAL}, key=lambda name: best[name].streams, default=None)
    if peer is None or LOCKGATE not in best:
        return Section(table(header, rows))
    ours, theirs = best[LOCKGATE].streams, best[peer].streams
    return Section(
        table(header, rows), [Comparison("Streams held per core, same events", peer, "", ours, theirs, 2, True)]
    )
