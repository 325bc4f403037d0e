"""Child processes: starting them on loopback, reading what they cost, and ending them."""

import asyncio
import gc
import itertools
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Self

import psutil

from benchmarks.model import STATE

# The gateway under test gets one core to itself, so that threads buy it nothing. Engines and clients get the rest.
*_others, _last = sorted(os.sched_getaffinity(0))
GATEWAY_CORES = {_last}
DRIVER_CORES = set(_others) or GATEWAY_CORES
ALL_CORES = GATEWAY_CORES | DRIVER_CORES

# Below the range that the kernel gives to outgoing connections.
_ports = itertools.cycle(range(21_000 + os.getpid() % 8 * 1000, 29_900))
_serial = itertools.count()


def prepare_driver() -> None:
    """Sets this process up to start the others and to be their client."""
    # An exception ends the children on its way out, and SIGTERM's default action would not.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # A collection's pause would be taken for the gateway's.
    gc.set_threshold(1_000_000)


def free_port() -> int:
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_ports)))
            return port


class Process:
    def __init__(self, name: str, command: Sequence[object], cores: set[int], env: Mapping[str, str]) -> None:
        self.log = STATE / "logs" / f"{next(_serial)}-{name}.log"
        self.log.parent.mkdir(parents=True, exist_ok=True)
        pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, command)]
        with self.log.open("wb") as log:
            self._child = subprocess.Popen(
                pinned, env={**os.environ, **env}, cwd=STATE.parents[1], stdout=log, stderr=log, start_new_session=True
            )
        self.pid = self._child.pid

    def check(self) -> None:
        if self._child.poll() is not None:
            raise RuntimeError(f"A process ended early; see {self.log}")

    def stop(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()

    def _tree(self) -> list[psutil.Process]:
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]

    def cpu_seconds(self) -> float:
        """User and system time, from each process's CPU clock, which is finer than /proc's ticks."""
        return sum(time.clock_gettime(~process.pid << 3 | 2) for process in self._tree())

    def megabytes(self) -> float:
        return sum(process.memory_info().rss for process in self._tree()) / 1e6


@dataclass(frozen=True)
class Engines:
    process: Process
    http_ports: list[int]
    grpc_ports: list[int]

    @property
    def http(self) -> list[str]:
        return [f"http://127.0.0.1:{port}" for port in self.http_ports]

    @property
    def grpc(self) -> list[str]:
        return [f"grpc://127.0.0.1:{port}" for port in self.grpc_ports]


class Stage(ExitStack):
    """Ends every process that was started on it."""

    def __init__(self, *, pinned: bool) -> None:
        super().__init__()
        self.gateway_cores = GATEWAY_CORES if pinned else ALL_CORES
        self._driver_cores = DRIVER_CORES if pinned else ALL_CORES
        self._processes: list[Process] = []

    def __enter__(self) -> Self:
        os.sched_setaffinity(0, self._driver_cores)
        self.callback(os.sched_setaffinity, 0, ALL_CORES)
        return self

    def start(self, name: str, command: Sequence[object], cores: set[int], **env: str) -> Process:
        process = Process(name, command, cores, env)
        self.callback(process.stop)
        self._processes.append(process)
        return process

    def check(self) -> None:
        """Fails if a process has ended, since figures that were taken without it would mislead."""
        for process in self._processes:
            process.check()

    async def engines(self, *flags: str, http: int, grpc: int = 0) -> Engines:
        http_ports, grpc_ports = [free_port() for _ in range(http)], [free_port() for _ in range(grpc)]
        command = [sys.executable, "-m", "benchmarks.engines", *flags, "--http", *http_ports, "--grpc", *grpc_ports]
        process = self.start("engines", command, self._driver_cores)
        while True:
            process.check()
            with suppress(ConnectionError):
                _, writer = await asyncio.open_connection("127.0.0.1", http_ports[-1])
                writer.close()
                return Engines(process, http_ports, grpc_ports)
            await asyncio.sleep(0.05)
