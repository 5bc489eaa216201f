"""How far compressed values are from the true ones."""

import math
from dataclasses import astuple, dataclass

import torch
from torch import Tensor

_PIECE = 1 << 22  # Values at a time, which bounds the temporaries.


@dataclass(frozen=True)
class Tally:
    """Totals over some values. Tallies add up."""

    signal: float = 0.0
    """The sum of the true values' squares."""
    noise: float = 0.0
    """The sum of the errors' squares."""
    nonzero: float = 0.0
    """How many true values are not zero."""
    lost: float = 0.0
    """How many of those arrived as zero."""

    @classmethod
    def of(cls, truth: Tensor, result: Tensor) -> "Tally":
        total = torch.zeros(4, dtype=torch.float64, device=truth.device)
        pieces = (real(tensor).flatten().split(_PIECE) for tensor in (truth, result))
        for exact, arrived in zip(*pieces, strict=True):
            exact = exact.double()
            error, nonzero = arrived - exact, exact != 0
            lost = nonzero & (arrived == 0)
            total += torch.stack([exact @ exact, error @ error, nonzero.sum(), lost.sum()])
        return cls(*total.tolist())

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def relative_error(self) -> float:
        """The norm of the errors over that of the true values."""
        if self.signal == 0:
            return math.inf if self.noise else 0.0
        return math.sqrt(self.noise / self.signal)

    @property
    def zeroed(self) -> float:
        """The share of the true values, zeros aside, that arrived as zero."""
        return self.lost / self.nonzero if self.nonzero else 0.0

    def __repr__(self) -> str:
        return f"Tally(relative_error={self.relative_error:.3g}, zeroed={self.zeroed:.3g})"


def real(tensor: Tensor) -> Tensor:
    """As a collective sees it: a complex value is two real ones."""
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor
