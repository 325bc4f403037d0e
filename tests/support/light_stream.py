"""A client in a process of its own that reads one endless stream, and prints each long gap in it."""

import http.client
import json
import sys
import time

from tests.support.processes import Process
from tests.support.waiting import wait_until

NOTABLE_SECONDS = 0.01


class LightStream(Process):
    def __init__(self, gateway, model):
        super().__init__(sys.executable, "-m", __name__, gateway.port, model)
        wait_until(lambda: "listening" in self.output, "the light stream to begin", 60)

    def longest_gap(self, since):
        """In seconds, since a moment on `time.monotonic`."""
        assert self.popen.poll() is None, f"the light stream has ended:\n{self.output[-2000:]}"
        gaps = [map(float, line.split()) for line in self.output.splitlines()[1:]]
        return max((gap for ended, gap in gaps if ended > since), default=NOTABLE_SECONDS)


def listen(port, model):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    body = {"model": model, "prompt": "a", "max_tokens": 1_000_000, "stream": True}
    connection.request("POST", "/v1/completions", json.dumps(body))
    response = connection.getresponse()
    print("listening", flush=True)
    last = time.monotonic()
    ending = b""
    while data := response.read1():
        ending = data
        now = time.monotonic()
        if now - last > NOTABLE_SECONDS:
            print(now, now - last, flush=True)
        last = now
    print("It ended with", ending[-500:])


if __name__ == "__main__":
    listen(int(sys.argv[1]), sys.argv[2])
