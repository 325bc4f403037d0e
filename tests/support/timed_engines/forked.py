"""Starts many timed engines at once, for benchmarks. They share their imports, and so live and end together."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.models import SMOL, model_folder
from tests.support.processes import Process, free_port, run
from tests.support.timed_engines.engines import CACHE_TOKENS, FLAGS, PLUGIN_ENV, PLUGINS, SGLANG, START_SECONDS
from tests.support.timed_engines.model import Speeds, write_model

CATCH_UP_SECONDS = 1.0


@dataclass(frozen=True)
class Hardware:
    """What an engine's GPU would decide."""

    speeds: Speeds = field(default_factory=Speeds)
    cache_tokens: int = CACHE_TOKENS


@dataclass(frozen=True)
class ForkedEngine:
    """One running engine. It publishes its cache events over ZeroMQ."""

    url: str
    events_address: str
    model_folder: Path
    cache_tokens: int


def install_timed_engines() -> None:
    """Fetches all that the engines need, so that they can then start without a network."""
    run(SGLANG, "install")
    model_folder(SMOL)


@contextmanager
def forked_engines(hardware: Sequence[Hardware], flags: Sequence[str] = ()) -> Iterator[list[ForkedEngine]]:
    """Starts an engine on loopback for each entry, gives them once all are ready, and ends them afterwards."""
    install_timed_engines()
    with tempfile.TemporaryDirectory(prefix="lockgate-timed-") as scratch:
        # Like engines get the same folder: to Dynamo, two folders are two models.
        folders = {each: Path(tempfile.mkdtemp(dir=scratch)) for each in set(hardware)}
        for each, folder in folders.items():
            write_model(folder, each.speeds, whole_vocabulary=False, catch_up_seconds=CATCH_UP_SECONDS)
        engines = []
        own_flags = []
        for each in hardware:
            port = free_port()
            engine = ForkedEngine(
                url=f"http://127.0.0.1:{port}",
                events_address=f"tcp://127.0.0.1:{free_port()}",
                model_folder=folders[each],
                cache_tokens=each.cache_tokens,
            )
            engines.append(engine)
            own_flags.append(_own_flags(engine, port))
        env = PLUGIN_ENV | {"SGLANG_PROGRAM": str(PLUGINS / "fork_engines.py"), "FORKED_ENGINES": json.dumps(own_flags)}
        # Each engine's own flags replace this model and port.
        with Process(SGLANG, "serve", engines[0].model_folder, 0, *FLAGS, *flags, env=env) as process:
            for engine in engines:
                process.wait_for_http(f"{engine.url}/ready", timeout=START_SECONDS)
            yield engines


def most_late_seconds(engines: Sequence[ForkedEngine]) -> float:
    """The most time that any of the engines has lost to waits for the CPU, and has not made up for."""
    files = {file for engine in engines for file in engine.model_folder.glob("late-seconds-*")}
    return max((sum(map(float, file.read_text().split())) for file in files), default=0.0)


def _own_flags(engine: ForkedEngine, port: int) -> list[str]:
    events = {"publisher": "zmq", "bind": True, "endpoint": engine.events_address}
    return [
        *("--model-path", str(engine.model_folder)),
        *("--port", str(port)),
        *("--max-total-tokens", str(engine.cache_tokens)),
        *("--kv-events-config", json.dumps(events)),
    ]
