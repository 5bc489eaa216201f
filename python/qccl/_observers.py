"""Makes the observers of quantization-aware training agree across ranks."""

import math
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn


@torch.no_grad()
def sync_observers(model: nn.Module, group: dist.ProcessGroup | None = None) -> None:
    """Widens each observer's range to cover every rank's, merges histograms, and gives each
    fake-quantizer the scale and zero point of the result. Every rank calls it.

    It takes two all-reduces, or three with histograms, on any backend. An observer that has seen no
    data on some ranks gets the others' range; one that has seen none anywhere is left alone.
    """
    observers: dict[str, Any] = {
        name: module
        for name, module in model.named_modules()
        if all(isinstance(getattr(module, end, None), Tensor) for end in ("min_val", "max_val"))
    }
    if not observers:
        raise ValueError("the model has no observers: prepare it for quantization first")
    device = next(iter(observers.values())).min_val.device

    channels = _agree_on_channels(observers, device, group)
    # With minima negated, one MAX serves both ends, and -inf stands for no data.
    reach = torch.full((2, sum(channels)), -math.inf, dtype=torch.float64, device=device)
    parts = reach.split(channels, dim=1)
    for observer, part in zip(observers.values(), parts, strict=True):
        if observer.min_val.numel() > 0:
            part[0], part[1] = -observer.min_val.flatten(), observer.max_val.flatten()
    dist.all_reduce(reach, dist.ReduceOp.MAX, group)

    ranges = {
        observer: (-part[0], part[1])
        for observer, part in zip(observers.values(), parts, strict=True)
        if (part != -math.inf).any()
    }
    _merge_histograms(ranges, group)
    for observer, (low, high) in ranges.items():
        _assign(observer.min_val, low)
        _assign(observer.max_val, high)

    quantizer: Any
    for quantizer in model.modules():
        if _follows_observer(quantizer) and quantizer.activation_post_process in ranges:
            scale, zero_point = quantizer.activation_post_process.calculate_qparams()
            _assign(quantizer.scale, scale)
            _assign(quantizer.zero_point, zero_point)


def _agree_on_channels(
    observers: dict[str, Any], device: torch.device, group: dist.ProcessGroup | None
) -> list[int]:
    """A per-channel observer has no channels until it has seen data."""
    mine = torch.tensor([observer.min_val.numel() for observer in observers.values()])
    extremes = torch.stack([mine, -mine.where(mine > 0, 2**62)]).to(device)
    dist.all_reduce(extremes, dist.ReduceOp.MAX, group)
    most, fewest = extremes[0].tolist(), (-extremes[1]).tolist()
    for name, high, low in zip(observers, most, fewest, strict=True):
        if low < high:
            raise ValueError(f"'{name}' has {low} channels on one rank and {high} on another")
    return most


def _merge_histograms(
    ranges: dict[Any, tuple[Tensor, Tensor]], group: dist.ProcessGroup | None
) -> None:
    observers = [observer for observer in ranges if hasattr(observer, "histogram")]
    if not observers:
        return
    # The mean, so that a second call does not make earlier data outweigh later data.
    merged = torch.cat([_rebinned(observer, *ranges[observer]) for observer in observers])
    dist.all_reduce(merged, dist.ReduceOp.SUM, group)
    merged /= dist.get_world_size(group)
    for observer, part in zip(observers, merged.split([o.bins for o in observers]), strict=True):
        _assign(observer.histogram, part)


def _rebinned(observer: Any, low: Tensor, high: Tensor) -> Tensor:
    """The observer's counts over a wider range, each spread evenly over its old bin."""
    bins, counts = observer.bins, observer.histogram.to(low)
    own_low, own_high = observer.min_val.to(low), observer.max_val.to(low)
    if own_low > own_high:
        return low.new_zeros(bins)
    if own_low == low and own_high == high:
        return counts
    edges = low + (high - low) * torch.arange(bins + 1).to(low) / bins
    positions = ((edges - own_low) / (own_high - own_low) * bins).nan_to_num(0).clamp(0, bins)
    positions[-1] = bins
    whole = positions.long().clamp(max=bins - 1)
    below = (counts.cumsum(0) - counts)[whole] + counts[whole] * (positions - whole)
    return below.diff()


def _follows_observer(module: Any) -> bool:
    """Whether it is a fake-quantizer that computes its scale, rather than learning it."""
    return (
        hasattr(module, "activation_post_process")
        and isinstance(getattr(module, "scale", None), Tensor)
        and not module.scale.requires_grad
    )


def _assign(buffer: Tensor, values: Tensor) -> None:
    if buffer.numel() != values.numel():
        buffer.resize_(values.shape)
    buffer.copy_(values.reshape(buffer.shape))
