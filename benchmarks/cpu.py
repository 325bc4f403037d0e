"""What each gateway costs in CPU, added delay and memory, on engines that answer at once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from statistics import median

from benchmarks.gateways import LAUNCHERS, LITELLM, LOCKGATE, LOCKGATE_GRPC, SMG_GRPC, SMG_HTTP, Gateway
from benchmarks.load import Load, Sample, chat_load, long_chat, measure, percentile, short_chat, warm_up
from benchmarks.options import Options
from benchmarks.processes import Stage
from benchmarks.tables import Comparison, Section, figure, table

SAME_PACED = "Paced token, same events"
SAME_BURST = "Token in a burst, same events"
PACED = "Paced token, own interval"
BURST = "Token in a burst, own interval"
SHORT = "Short request"
WARM = "8k-token prompt, warm"
NEW = "8k-token prompt, new"
FIRST = "Added time to first token"
MEMORY = "Memory after these runs"
MEMORY_LIMIT = 250.0

LOADS = {
    SAME_PACED: chat_load(256, 100, short_chat, stream=True, paced=True, same_events=True),
    SAME_BURST: chat_load(64, 512, short_chat, stream=True, same_events=True),
    PACED: chat_load(256, 100, short_chat, stream=True, paced=True),
    BURST: chat_load(64, 512, short_chat, stream=True),
    SHORT: chat_load(64, 16, short_chat, stream=False),
    WARM: chat_load(16, 16, long_chat, stream=False),
    NEW: chat_load(16, 16, partial(long_chat, new=True), stream=False),
    FIRST: chat_load(1, 2, short_chat, stream=True, paced=True),
}
_PER_TOKEN = (SAME_PACED, SAME_BURST, PACED, BURST)
_TARGETS = [
    *((SAME_PACED, peer, 1.0) for peer in (SMG_GRPC, SMG_HTTP)),
    *((SAME_BURST, peer, 0.5) for peer in (SMG_GRPC, SMG_HTTP)),
    *((row, SMG_GRPC, 0.5) for row in (SHORT, WARM, NEW)),
    *((row, SMG_HTTP, 1.0) for row in (SHORT, FIRST)),
]
_DIRECT = "no gateway"


def _load_for(row: str, gateway: str) -> Load:
    load = LOADS[row]
    # It would need minutes for the full number.
    return replace(load, users=load.users // 16) if gateway == LITELLM and row in _PER_TOKEN else load


def _takes_part(gateway: str, row: str, round_number: int) -> bool:
    # The peers ask for no interval, so these rows would repeat the two before them.
    if row in (PACED, BURST):
        return gateway in (LOCKGATE, LOCKGATE_GRPC)
    # Its figures are so far from the others that noise does not matter.
    return gateway != LITELLM or round_number == 0


def microseconds(row: str, sample: Sample) -> float:
    """The figure that a row reports for one sample."""
    if row == FIRST:
        return median(answer.first_token_seconds for answer in sample.answers) * 1e6
    return sample.microseconds_per_request / (LOADS[row].tokens if row in _PER_TOKEN else 1)


def _gap_cell(gaps: list[tuple[float, float]]) -> str:
    return " / ".join(figure(median(column) * 1000) for column in zip(*gaps, strict=True))


def _comparisons(figures: Mapping[tuple[str, str], float]) -> Iterator[Comparison]:
    for row, peer, target in _TARGETS:
        if (row, LOCKGATE) in figures and (row, peer) in figures:
            name = row if row == FIRST else f"CPU per {row[0].lower()}{row[1:]}"
            yield Comparison(name, peer, "µs", figures[row, LOCKGATE], figures[row, peer], target)
    if (MEMORY, LOCKGATE) in figures:
        yield Comparison("Memory after the long prompts", "the limit", "MB", figures[MEMORY, LOCKGATE], MEMORY_LIMIT, 1)


def _ratios(figures: Mapping[tuple[str, str], float]) -> str:
    peers = [peer for peer in (SMG_GRPC, SMG_HTTP) if (SHORT, peer) in figures and (SHORT, LOCKGATE) in figures]
    rows = [
        [row, *(f"{figures[row, LOCKGATE] / figures[row, peer]:.2f}×" for peer in peers)]
        for row in (SAME_PACED, SAME_BURST, SHORT, WARM)
    ]
    return table(["Lockgate's CPU, as a ratio", *(f"to {peer}" for peer in peers)], rows)


async def run(options: Options) -> Section:
    names = options.gateways
    runs: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    gaps: defaultdict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    with Stage(pinned=True) as stage:
        engines = await stage.engines(http=2, grpc=2)
        gateways = {name: LAUNCHERS[name](stage, engines) for name in names}
        for gateway in gateways.values():
            await gateway.ready()
            await measure(gateway, LOADS[SHORT], 0.3)
        direct = {_DIRECT: Gateway(engines.process, engines.http_ports[0])}
        for round_number in range(options.rounds):
            for row in LOADS:
                for name, gateway in (gateways | direct if row == FIRST else gateways).items():
                    if not _takes_part(name, row, round_number):
                        continue
                    if row not in (SAME_PACED, SAME_BURST):
                        await measure(gateway, warm_up(paced=row in (PACED, FIRST)), 0)
                    sample = await measure(gateway, _load_for(row, name), options.sample_seconds)
                    runs[row, name].append(microseconds(row, sample))
                    gaps[row, name].append((percentile(sample.gaps, 0.5), percentile(sample.gaps, 0.99)))
        figures = {key: median(values) for key, values in runs.items()}
        for name, gateway in gateways.items():
            figures[FIRST, name] -= figures[FIRST, _DIRECT]
            figures[MEMORY, name] = gateway.process.megabytes()

    rows: list[list[object]] = []
    for row, load in LOADS.items():
        what = "µs" if row == FIRST else "µs of CPU"
        users = "1 client" if load.users == 1 else f"{load.users} clients"
        cells = [figures.get((row, name), "") for name in names]
        rows.append([f"{row}, {what}", f"{users}, {load.tokens} tokens", *cells])
        if row in (SAME_PACED, PACED):
            rows.append(["↳ gap between reads, ms, p50 / p99", "", *(_gap_cell(gaps[row, name]) for name in names)])
    rows.append([f"{MEMORY}, MB", "", *(figures[MEMORY, name] for name in names)])
    method = (
        f"Medians of {options.rounds} interleaved runs of at least {options.sample_seconds:g} s; one for {LITELLM}."
    )
    markdown = f"{table(['', 'Load', *names], rows, labels=2)}\n\n{method}"
    return Section(markdown, list(_comparisons(figures)), _ratios(figures))
