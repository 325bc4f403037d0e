"""The conversations that one rank's cache is meant to hold."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from lockgate.replicas.blocks import SharedBlocks
from lockgate.replicas.prefix_index import tokens_in
from lockgate.replicas.rank import Rank


@dataclass(eq=False, slots=True)
class Resident:
    """A conversation that has room on a rank, while a turn of it runs and while it rests."""

    home: "Residents"
    prefix_keys: Sequence[int]
    tokens: int
    tenant: str
    priority: int
    gateway: str | None
    """The peer that runs its turn, or None for this gateway."""
    passing_tokens: int = 0
    """The memory that it added, if its key's room is not kept after a turn."""
    rests_since: float | None = None
    keeps_room_until: float = math.inf
    has_returned: bool = False
    """Its next turn has arrived, and waits for its place."""

    def hold(self, by_tenant: Counter[str]) -> tuple[int, int]:
        """How firmly it holds its room. The lowest priority's greediest key has the weakest hold."""
        return self.priority, -by_tenant[self.tenant]


class Residents:
    """One rank's residents, and the memory that they take."""

    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self.resting: dict[Resident, None] = {}
        """Those that have rested longest come first."""
        self.settles_at = -math.inf
        """When its streams will have had their share of the time since its last swaps, by `time.monotonic`."""
        self.passing_tokens = 0
        """The memory of the residents that will leave when their turn ends, and so can never be displaced."""
        self._blocks = SharedBlocks()
        self._tokens = 0
        self._running_tokens = 0

    @property
    def used_tokens(self) -> int:
        """The residents' memory, and that of the other requests that run beside them."""
        return self._tokens + max(0, self.rank.load.total.cache_tokens - self._running_tokens)

    @property
    def resident_tokens(self) -> int:
        return self._tokens

    @property
    def kept_tokens(self) -> int:
        return self._tokens - self.passing_tokens

    def covered_tokens(self, prefix_keys: Sequence[int]) -> int:
        return self._blocks.covered_tokens(prefix_keys)

    def add(self, resident: Resident) -> None:
        self._tokens += self._blocks.use(resident.prefix_keys) + _unshared_tokens(resident)
        self._running_tokens += resident.tokens
        self.passing_tokens += resident.passing_tokens

    def rest(self, resident: Resident, now: float) -> None:
        if resident.rests_since is None:
            self._running_tokens -= resident.tokens
        resident.rests_since = now
        self.resting.pop(resident, None)
        self.resting[resident] = None

    def remove(self, resident: Resident) -> None:
        self._tokens -= self._blocks.leave(resident.prefix_keys) + _unshared_tokens(resident)
        self.passing_tokens -= resident.passing_tokens
        if resident.rests_since is None:
            self._running_tokens -= resident.tokens
        else:
            del self.resting[resident]

    def unclaimed(self) -> list[Resident]:
        """Those whose room may be taken: they rest, and their next turn has not arrived."""
        return [resident for resident in self.resting if not resident.has_returned]

    def next_to_lose_room(self, by_tenant: Counter[str]) -> Resident | None:
        """Of those with the weakest hold, the one that has rested longest, as the engine would choose."""
        return min(self.unclaimed(), key=lambda resident: resident.hold(by_tenant), default=None)


def _unshared_tokens(resident: Resident) -> int:
    return resident.tokens - tokens_in(len(resident.prefix_keys))
