"""Makes the observers of quantization-aware training agree across ranks."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ._wrappers import without_wrappers

Group = dist.ProcessGroup | None
Range = tuple[Tensor, Tensor]


class _Layout(NamedTuple):
    """What one rank tells the others of an observer."""

    kind: str
    bins: int
    # Those of `min_val`. Many observers have none, or an empty one, until they see data.
    shape: tuple[int, ...] = (0,)
    dtype: torch.dtype = torch.float32
    device: str = "cpu"

    @property
    def channels(self) -> int:
        return math.prod(self.shape)


@torch.no_grad()
def sync_observers(model: nn.Module, group: Group = None) -> None:
    """Widens each observer's range to cover every rank's, merges histograms, and gives each
    fake-quantizer the scale and zero point of the result. Every rank calls it, on any backend.

    Observers are matched by their names in `model`, and each merges over the ranks that have it.
    One that has seen no data on some ranks gets the others' range; one that has seen none anywhere
    is left alone. If ranks disagree on an observer, all raise ValueError and nothing changes.
    """
    observers = _observers_in(model)
    # On NCCL, objects travel by way of the current GPU.
    with torch.cuda.device_of(next(model.buffers(), next(model.parameters(), torch.empty(0)))):
        layouts, holders = _agree(observers, group)
        ranges = _widest_ranges(observers, layouts, group)
        for name, counts in _summed_histograms(observers, layouts, ranges, group).items():
            # The mean, so that a second call does not make earlier data outweigh later data.
            _assign(observers[name].histogram, counts / holders[name])
        merged = {observers[name]: name for name in ranges if name in observers}
        for observer, name in merged.items():
            _set_range(observer, layouts[name], ranges[name])

    quantizer: Any
    for quantizer in model.modules():
        if _follows_observer(quantizer) and quantizer.activation_post_process in merged:
            scale, zero_point = quantizer.activation_post_process.calculate_qparams()
            _assign(quantizer.scale, scale)
            _assign(quantizer.zero_point, zero_point)


def _observers_in(model: nn.Module) -> dict[str, Any]:
    model = getattr(model, "_orig_mod", model)
    model = model.module if isinstance(model, DistributedDataParallel) else model
    return {
        without_wrappers(name): module
        for name, module in model.named_modules()
        if hasattr(module, "calculate_qparams") or _has_range(module)
    }


def _has_range(module: nn.Module) -> bool:
    return all(isinstance(getattr(module, end, None), Tensor) for end in ("min_val", "max_val"))


def _layout_of(observer: Any) -> _Layout:
    kind, bins = type(observer).__name__, observer.bins if hasattr(observer, "histogram") else 0
    if not _has_range(observer):
        return _Layout(kind, bins)
    low = observer.min_val
    return _Layout(kind, bins, tuple(low.shape), low.dtype, low.device.type)


def _agree(observers: dict[str, Any], group: Group) -> tuple[dict[str, _Layout], dict[str, int]]:
    """The layout of each observer that any rank has, and how many ranks have it. The result, with
    its order, is the same on all ranks, and so is an error."""
    everyones: list[Any] = [None] * dist.get_world_size(group)
    mine = {name: _layout_of(observer) for name, observer in observers.items()}
    dist.all_gather_object(everyones, mine, group)
    reports: dict[str, list[_Layout]] = defaultdict(list)
    for theirs in everyones:
        for name, layout in theirs.items():
            reports[name].append(layout)
    if not reports:
        raise ValueError("the model has no observers: prepare it for quantization first")

    layouts = {name: max(each, key=lambda x: x.channels) for name, each in reports.items()}
    for name, widest in layouts.items():
        for other in reports[name]:
            if other.kind != widest.kind:
                difference = f"is a {other.kind} on one rank and a {widest.kind}"
            elif other.bins != widest.bins:
                difference = f"has {other.bins} bins on one rank and {widest.bins}"
            elif other.channels not in (0, widest.channels):
                difference = f"has {other.channels} channels on one rank and {widest.channels}"
            else:
                continue
            raise ValueError(f"'{name}' {difference} on another")
    return layouts, {name: len(each) for name, each in reports.items()}


def _widest_ranges(
    observers: dict[str, Any], layouts: dict[str, _Layout], group: Group
) -> dict[str, Range]:
    """Of the observers that have seen data on any rank."""
    channels = [layout.channels for layout in layouts.values()]
    device = dist.distributed_c10d._get_object_coll_device(group)
    # With minima negated, one MAX serves both ends, and -inf stands for no data.
    reach = torch.full((2, sum(channels)), -math.inf, dtype=torch.float64, device=device)
    parts = dict(zip(layouts, reach.split(channels, dim=1), strict=True))
    for name, observer in observers.items():
        if _layout_of(observer).channels > 0:
            parts[name].copy_(torch.stack([-observer.min_val, observer.max_val]).reshape(2, -1))
    dist.all_reduce(reach, dist.ReduceOp.MAX, group)
    return {name: (-part[0], part[1]) for name, part in parts.items() if (part != -math.inf).any()}


def _summed_histograms(
    observers: dict[str, Any], layouts: dict[str, _Layout], ranges: dict[str, Range], group: Group
) -> dict[str, Tensor]:
    """Of this rank's observers, over their new ranges."""
    bins = {name: layouts[name].bins for name in ranges if layouts[name].bins > 0}
    if not bins:
        return {}
    low, _ = next(iter(ranges.values()))
    total = low.new_zeros(sum(bins.values()))
    parts = zip(bins, total.split(list(bins.values())), strict=True)
    mine = {name: part for name, part in parts if name in observers}
    for name, part in mine.items():
        part.copy_(_rebinned(observers[name], *ranges[name]))
    dist.all_reduce(total, dist.ReduceOp.SUM, group)
    return mine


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


def _set_range(observer: Any, layout: _Layout, ends: Range) -> None:
    for name, values in zip(("min_val", "max_val"), ends, strict=True):
        if not isinstance(getattr(observer, name, None), Tensor):
            setattr(
                observer, name, torch.empty(layout.shape, dtype=layout.dtype, device=layout.device)
            )
        _assign(getattr(observer, name), values.reshape(layout.shape))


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
