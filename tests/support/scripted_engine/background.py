"""The engine on a thread of the test's own process, so that sync and async tests can both script it."""

import asyncio
import threading

from tests.support.processes import free_port
from tests.support.scripted_engine.core import Engine
from tests.support.scripted_engine.server import HttpFront


class ScriptedEngine(Engine):
    """Takes the fields of `Engine`. After `stop`, `start` brings it back at the same address."""

    front_type = HttpFront
    scheme = "http"
    port = None
    _thread = None

    @property
    def url(self) -> str:
        return f"{self.scheme}://127.0.0.1:{self.port}"

    def start(self):
        self.port = self.port or free_port()
        self._loop = asyncio.new_event_loop()
        self._front = self.front_type(self)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._call(self._front.start("127.0.0.1", self.port))
        return self

    def stop(self):
        """Looks like SIGKILL from outside."""
        if self._thread:
            self._call(self._front.stop())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            self._thread = None

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
