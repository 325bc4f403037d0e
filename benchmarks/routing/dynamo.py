"""Starts NVIDIA Dynamo's routers. Some of its sockets listen on every interface, so it needs `isolation`."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks import model
from benchmarks.gateways import Gateway, installed
from benchmarks.processes import Process, Stage, free_port
from tests.support.timed_engines import ForkedEngine

PAGE_TOKENS = 64
"""Dynamo's index has a block for each of the engine's pages."""

_WORKER = Path(__file__).with_name("dynamo_worker.py")
_ENDPOINT = "dynamo.backend.generate"


class _Deployment:
    """Processes that find each other through one folder."""

    def __init__(self, stage: Stage) -> None:
        self._start = partial(
            stage.start,
            cores=stage.gateway_cores,
            DYN_DISCOVERY_BACKEND="file",
            DYN_FILE_KV=stage.enter_context(tempfile.TemporaryDirectory(prefix="lockgate-dynamo-")),
            DYN_REQUEST_PLANE="tcp",
            DYN_EVENT_PLANE="zmq",
            DYN_TCP_RPC_HOST="127.0.0.1",
            DYN_TCP_RESPONSE_STREAM_HOST="lo",
            DYN_EVENT_PLANE_HOST="127.0.0.1",
            DYN_LOG="warn",
        )

    def start(self, name: str, *arguments: object) -> Process:
        return self._start(f"dynamo-{name}", [installed("dynamo") / "python", "-P", *arguments])

    def workers(self, fleet: Sequence[ForkedEngine], model_name: str) -> None:
        for engine in fleet:
            self.start(
                "worker",
                _WORKER,
                *("--endpoint", _ENDPOINT),
                *("--model-name", model_name),
                *("--model-folder", engine.model_folder),
                *("--url", engine.url),
                *("--events", engine.events_address),
                *("--page-tokens", PAGE_TOKENS),
                *("--cache-tokens", engine.cache_tokens),
            )

    def frontend(self, *flags: object) -> Gateway:
        port = free_port()
        listener = ("--http-host", "127.0.0.1", "--http-port", port)
        process = self.start("frontend", "-m", "dynamo.frontend", *listener, *flags)
        return Gateway(process, port)


def kv_router(stage: Stage, fleet: Sequence[ForkedEngine], flags: Sequence[object] = ()) -> list[Gateway]:
    """The frontend routes by the engines' cache events."""
    deployment = _Deployment(stage)
    deployment.workers(fleet, model.NAME)
    return [deployment.frontend("--router-mode", "kv", "--router-min-initial-workers", len(fleet), *flags)]


def agent_router(stage: Stage, fleet: Sequence[ForkedEngine], flags: Sequence[object] = ()) -> list[Gateway]:
    """Its port of ThunderAgent stands between the frontend and the workers, and pauses whole conversations."""
    deployment = _Deployment(stage)
    # Under the public name, the frontend would reach the workers directly.
    deployment.workers(fleet, f"{model.NAME}-workers")
    deployment.start(
        "agent-router",
        *("-m", "dynamo.thunderagent_router"),
        *("--endpoint", _ENDPOINT),
        *("--model-name", model.NAME),
        *("--model-path", fleet[0].model_folder),
        *("--router-block-size", PAGE_TOKENS),
        *flags,
    )
    return [deployment.frontend("--router-mode", "round-robin")]
