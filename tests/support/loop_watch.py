"""Runs a gateway with a watch on its event loop, which writes down each long pause and what the threads did in it.

Processor time tells a pause of the gateway's own making from one in which it only waited for a processor.
"""

import asyncio
import json
import os
import resource
import runpy
import sys
import threading
import time
import traceback
from collections import Counter
from pathlib import Path

from lockgate.server.housekeeping import Housekeeper

BEAT_SECONDS = 0.01
NOTABLE_SECONDS = 0.05


class LoopWatch:
    """`prefix` goes before the gateway's command."""

    def __init__(self, log):
        self._log = log
        self.prefix = (sys.executable, "-m", __name__, log)

    def pauses(self, since):
        """The longest come first. `since` is a moment on `time.monotonic`."""
        pauses = map(json.loads, self._log.read_text().splitlines())
        return sorted((pause for pause in pauses if pause["ended"] > since), key=lambda pause: -pause["ms"])


class _Watcher:
    """The loop beats, and a thread notes where the processor's time goes between two beats."""

    def __init__(self, log):
        self._log = log.open("w", buffering=1)
        self._work = Counter()
        self._schedule = os.open("/proc/self/schedstat", os.O_RDONLY)

    async def beat_forever(self):
        threading.Thread(target=self._sample_forever, daemon=True).start()
        before = self._counters()
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            after = self._counters()
            work = self._work
            self._work = Counter()
            pause = {name: round(after[name] - before[name]) for name in after}
            if pause["ms"] > NOTABLE_SECONDS * 1000:
                places = [(round(seconds * 1000), place) for place, seconds in work.copy().most_common(3)]
                print(json.dumps({"ended": time.monotonic(), **pause, "places": places}), file=self._log)
            before = after

    def _counters(self):
        return {
            "ms": time.monotonic() * 1000,
            "loop ran": time.thread_time() * 1000,
            "loop waited for a processor": int(os.pread(self._schedule, 100, 0).split()[1]) / 10**6,
            "all threads ran": time.process_time() * 1000,
            "pages read from disk": resource.getrusage(resource.RUSAGE_SELF).ru_majflt,
        }

    def _sample_forever(self):
        """A call that keeps Python's lock keeps this thread out too, so its time shows at the line that follows it."""
        spent = {}
        while True:
            time.sleep(BEAT_SECONDS)
            self._sample(spent)

    def _sample(self, spent):
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        for thread in threading.enumerate():
            if thread.ident in frames:
                seconds = time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
                since_last = seconds - spent.get(thread, seconds)
                spent[thread] = seconds
                if since_last > 0.001:
                    self._work[f"{thread.name}: {_place(frames[thread.ident])}"] += since_last


def _place(frame):
    calls = [f"{Path(each.f_code.co_filename).name}:{line}" for each, line in traceback.walk_stack(frame)]
    return " < ".join(calls[:5])


def _run_watched(log):
    keep_house = Housekeeper.run_forever

    async def keep_house_and_watch(housekeeper):
        await asyncio.gather(keep_house(housekeeper), _Watcher(log).beat_forever())

    Housekeeper.run_forever = keep_house_and_watch
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    log_path = Path(sys.argv[1])
    del sys.argv[:2]
    _run_watched(log_path)
