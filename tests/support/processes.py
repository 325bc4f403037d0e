"""Child processes that a test owns, and ports for them."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
STATE = Path(os.environ.get("LOCKGATE_STATE", ROOT / ".state")).resolve()
BIN = Path(sys.executable).parent

_next_ports = iter(range(20000 + os.getpid() % 20 * 500, 32768))


def free_port() -> int:
    """Ports come from below the ephemeral range, so no outgoing connection takes one before its server starts."""
    for port in _next_ports:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("no free port is left")


def run(*command, env=None, **options) -> str:
    """Runs a command to its end and returns what it printed. A failure shows all of its output."""
    words = [str(word) for word in command]
    result = subprocess.run(words, env={**os.environ, **(env or {})}, capture_output=True, text=True, **options)
    if result.returncode:
        raise AssertionError(f"{' '.join(words)} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


class Process:
    """A program in a process group of its own. `env` is added to this process's environment."""

    def __init__(self, *command, env=None, cwd=ROOT):
        descriptor, path = tempfile.mkstemp(prefix="lockgate-test-", suffix=".log")
        self._log = Path(path)
        self._final_output = None
        self.popen = subprocess.Popen(
            [str(word) for word in command],
            env={**os.environ, **(env or {})},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=descriptor,
            stderr=descriptor,
            process_group=0,
        )
        os.close(descriptor)
        self.pid = self.popen.pid

    @property
    def output(self) -> str:
        """Standard output and standard error so far."""
        return self._log.read_text(errors="replace") if self._final_output is None else self._final_output

    def wait_for_http(self, url, timeout=60):
        """Waits until the address answers 200, and fails at once if the program ends first."""

        def answers():
            assert self.popen.poll() is None, f"{self.popen.args} ended:\n{self.output[-6000:]}"
            with contextlib.suppress(httpx.TransportError):
                return client.get(url).status_code == 200

        with httpx.Client(trust_env=False, verify=False) as client:
            wait_until(answers, f"200 from {url}", timeout, interval=timeout / 1000)

    def send(self, number=signal.SIGTERM):
        self.popen.send_signal(number)

    def wait(self, timeout=60) -> int:
        return self.popen.wait(timeout)

    def kill(self):
        """Ends the program and its children at once."""
        if self._final_output is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.popen.wait()
            self._final_output = self.output
            self._log.unlink()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
