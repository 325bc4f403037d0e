"""What the command line chose."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    gateways: Sequence[str]
    trace: Path | None
    quick: bool
    """Shows that everything runs. The figures mean little."""

    @property
    def rounds(self) -> int:
        return 1 if self.quick else 3

    @property
    def sample_seconds(self) -> float:
        return 0.3 if self.quick else 1.5

    @property
    def replay_seconds(self) -> float:
        return 10 if self.quick else 240
