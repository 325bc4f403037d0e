"""Starts and stops timed engines."""

import signal
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from tests.support.processes import ROOT, Process, free_port, run
from tests.support.timed_engines.model import CONTEXT_TOKENS, Speeds, write_model

CACHE_TOKENS = 450_000
START_SECONDS = 500

SGLANG = ROOT / "scripts/sglang"
PLUGINS = Path(__file__).with_name("plugins")
PLUGIN_ENV = {"PYTHONPATH": str(PLUGINS), "SGLANG_EXTERNAL_MODEL_PACKAGE": "timed_models"}
FLAGS = [
    *("--load-format", "dummy"),
    *("--context-length", str(CONTEXT_TOKENS)),
    *("--max-running-requests", "256"),
    *("--chunked-prefill-size", "8192"),
    *("--page-size", "1"),
    *("--log-level", "warning"),
    "--incremental-streaming-output",
]


@dataclass(frozen=True)
class TimedEngine:
    """One running engine."""

    url: str
    model_folder: Path
    """It holds the tokenizer, for a client that must count or make tokens."""
    process: Process

    @contextmanager
    def frozen(self, part: Literal["scheduler", "detokenizer"]) -> Iterator[None]:
        """Stops one of SGLang's processes, while the HTTP server's process goes on answering."""
        children = psutil.Process(self.process.pid).children()
        (child,) = [child for child in children if f"sglang::{part}" in " ".join(child.cmdline())]
        child.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            child.send_signal(signal.SIGCONT)


@contextmanager
def timed_engines(
    count: int = 1,
    *,
    speeds: Speeds | None = None,
    cache_tokens: int = CACHE_TOKENS,
    whole_vocabulary: bool = False,
    flags: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> Iterator[list[TimedEngine]]:
    """Starts engines on loopback, gives them once all are ready, and ends them afterwards. Each takes about 1.6 GB.

    By default the model scores only a few hundred tokens, which keeps a step cheap. Grammars, penalties and logit
    biases need `whole_vocabulary`. `flags` go to `sglang serve` last, so they win over the defaults.
    """
    run(SGLANG, "install")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lockgate-timed-")))
        write_model(folder, speeds or Speeds(), whole_vocabulary)
        engines = []
        for _ in range(count):
            port = free_port()
            command = [SGLANG, "serve", folder, port, *FLAGS, "--max-total-tokens", cache_tokens, *flags]
            process = stack.enter_context(Process(*command, env=PLUGIN_ENV | dict(env or {})))
            engines.append(TimedEngine(url=f"http://127.0.0.1:{port}", model_folder=folder, process=process))
        for engine in engines:
            engine.process.wait_for_http(f"{engine.url}/health", timeout=START_SECONDS)
        yield engines
