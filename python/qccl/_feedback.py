"""Error feedback for single collectives."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ._tally import real

_STATE_VERSION = 1


class ErrorFeedback:
    """Carries what one `all_reduce` or `reduce_scatter` drops into the next call that is given it.

    Use one for each tensor, on all ranks or none. It takes its size from its first call, and
    differs from rank to rank, so each rank saves and loads its own.

    Attributes:
        residual: What is owed: flat, in float32, and in the input's units.
    """

    def __init__(self) -> None:
        self.residual = torch.zeros(0, dtype=torch.float32, device="cpu")

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state, which `torch.load` reads with `weights_only=True`."""
        # A distributed checkpoint takes a tuple whole, whatever the size of the tensor in it.
        return {"version": _STATE_VERSION, "residual": (_place(), self.residual.clone())}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Raises ValueError, and changes nothing, if the state is damaged or too new. Warns,
        and goes on with no residual, if it is another rank's."""
        check_version(state, _STATE_VERSION, "ErrorFeedback")
        place, residual = state.get("residual", (None, None))
        if not isinstance(residual, Tensor) or not residual.isfinite().all():
            raise ValueError("the state is damaged: its residual is missing or is not finite")
        if place != _place() and residual.any():
            warnings.warn(
                "qccl resumes without the residual of error feedback, which is safe: it was saved "
                f"as {place}, but this is {_place()}. To keep it, give each rank a key of its own.",
                stacklevel=2,
            )
            residual = torch.zeros(0, device="cpu")
        self.residual = residual.detach().flatten().to(torch.float32, copy=True)

    def _residual_for(self, inputs: Sequence[Tensor], device: torch.device) -> Tensor:
        """If something is owed to a tensor of another size, the call will be refused."""
        count = sum(real(tensor).numel() for tensor in inputs)
        # A tensor that is made in inference mode could not be changed outside it.
        with torch.inference_mode(False):
            if len(self.residual) != count and not self.residual.any():
                self.residual = torch.zeros(count, dtype=torch.float32, device=device)
            self.residual = self.residual.to(device)
        return self.residual


def _place() -> str:
    return f"rank {dist.get_rank()} of {dist.get_world_size()}" if dist.is_initialized() else ""


def check_version(state: Mapping[str, Any], version: int, owner: str) -> None:
    if state.get("version") != version:
        raise ValueError(
            f"the state has version {state.get('version')}, and this qccl reads version "
            f"{version}; is it from {owner}.state_dict()?"
        )
