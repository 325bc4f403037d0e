"""How long one request waits for a backend that has no replica."""

import time

from lockgate.routing.backend import Backend

# Fetching a tokenizer and passing a probe. The operator stops asking for patience as soon as it lists a pod.
FIRST_CHECK_SECONDS = 60


class Hold:
    def __init__(self) -> None:
        self._since = self._deadline = time.monotonic()

    def seconds_left(self, backend: Backend) -> float:
        """When the table shortens the hold, the shorter one runs from then, not from the request's arrival."""
        now, seconds = time.monotonic(), backend.route.hold_seconds
        self._deadline = max(self._since + seconds, min(self._deadline, now + seconds))
        checking = any(replica.state == "checking" for replica in backend.replicas.values())
        return self._deadline - now + (FIRST_CHECK_SECONDS if checking else 0)
