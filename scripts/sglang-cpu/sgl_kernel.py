"""Stands in for SGLang's compiled CPU kernels, which it imports at start-up but, with these flags, does not call."""

from collections.abc import Callable
from typing import NoReturn

import torch


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if not name.endswith("_cpu"):
        raise AttributeError(name)

    def missing(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"sgl_kernel.{name} is not built in this CPU install")

    return missing


def _noise(seeds: torch.Tensor, positions: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """Repeatable random bits for `sampling_seed`. It is not the real hash, so seeded text differs from a GPU's."""
    keys = zip(seeds.tolist(), positions.tolist(), strict=True)
    generators = (torch.Generator().manual_seed(hash(key)) for key in keys)
    return torch.stack([torch.randint(2**32, (len(columns),), generator=generator) for generator in generators])


_operators = torch.library.Library("sgl_kernel", "FRAGMENT")
_operators.define("murmur_hash32_cpu(Tensor seeds, Tensor positions, Tensor columns) -> Tensor")
_operators.impl("murmur_hash32_cpu", _noise, "CPU")
