"""A request inside an engine, whatever its wire format, and the scheduler that only keeps a pace."""

import asyncio

from benchmarks.model import Script

PACED_SECONDS = 0.02
CACHE_TOKENS = 1_000_000

# Every gateway forwards the temperature, so a client picks with it how the engine answers.
TEMPERATURES = {(False, False): 0, (False, True): 0.5, (True, False): 1, (True, True): 1.5}
"""By whether the tokens are paced, and whether each has an event of its own whatever the gateway asks for."""
_MANNERS = {temperature: manner for manner, temperature in TEMPERATURES.items()}


class Job:
    """Subclasses write the tokens in one wire format."""

    sent = 0

    def __init__(self, script: Script, interval: int, temperature: float | None) -> None:
        self.script = script
        self.length = len(script.ids)
        self.paced, same_events = _MANNERS.get(temperature or 0, (False, False))
        self.interval = 1 if same_events else interval
        """Tokens in each event after the first."""

    def write(self, start: int, end: int) -> None:
        raise NotImplementedError

    @property
    def wanted(self) -> bool:
        raise NotImplementedError

    def send(self, end: int) -> int:
        """Send the tokens up to `end`. Returns how many the next event will hold: 0 when there is none."""
        if not self.wanted:
            return 0
        self.write(self.sent, end)
        self.sent = end
        return min(self.interval, self.length - end)


class Metronome:
    """Gives the first token at once. Then all paced jobs step together; the others get an event every turn."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._unpaced: list[tuple[Job, int]] = []
        self._paced: dict[int, list[tuple[Job, int]]] = {}
        self._step = 0
        self._clock = 0.0

    def submit(self, job: Job) -> None:
        if not (tokens := job.send(1)):
            return
        if job.paced:
            if not self._paced:
                self._clock = self._loop.time()
                self._wait_for_step()
            self._paced.setdefault(self._step + tokens, []).append((job, tokens))
        else:
            if not self._unpaced:
                self._loop.call_soon(self._turn)
            self._unpaced.append((job, tokens))

    def load(self) -> dict[str, object]:
        """One rank's entry in `/v1/loads`."""
        running = len(self._unpaced) + sum(map(len, self._paced.values()))
        return {"num_running_reqs": running, "num_waiting_reqs": 0, "num_used_tokens": 0, "token_usage": 0.0}

    def _turn(self) -> None:
        self._unpaced = [(job, more) for job, tokens in self._unpaced if (more := job.send(job.sent + tokens))]
        if self._unpaced:
            self._loop.call_soon(self._turn)

    def _wait_for_step(self) -> None:
        self._clock += PACED_SECONDS
        self._loop.call_at(self._clock, self._take_step)

    def _take_step(self) -> None:
        self._step += 1
        for job, tokens in self._paced.pop(self._step, ()):
            if more := job.send(job.sent + tokens):
                self._paced.setdefault(self._step + more, []).append((job, more))
        if self._paced:
            self._wait_for_step()
