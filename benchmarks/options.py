"""What the command line chose."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    gateways: Sequence[str]
    quick: bool
    """Shows that everything runs. The figures mean little."""

    @property
    def rounds(self) -> int:
        return 1 if self.quick else 3

    @property
    def sample_seconds(self) -> float:
        return 0.3 if self.quick else 0.8
