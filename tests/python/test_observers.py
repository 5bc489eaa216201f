"""qccl.sync_observers."""

import pytest
import torch
from ranks import assert_same_everywhere, gloo, on_ranks, sample
from torch import nn
from torch.ao import quantization
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import qccl

RANGES = [[-1.0, 2.0], [-3.0, 1.0], None]


@on_ranks(3)
def test_ranges_merge_where_one_rank_has_seen_nothing(rank, size):
    def make():
        per_channel = quantization.default_per_channel_weight_fake_quant
        kinds = [quantization.MinMaxObserver, quantization.default_fake_quant, per_channel]
        return nn.ModuleList([kind() for kind in kinds * 4] + [quantization.MinMaxObserver()])

    def observe(modules, ends):
        for module in modules[:-1]:
            module(
                torch.tensor([ends, [0.0, 5 * ends[1]]] if module.qscheme in channelwise else ends)
            )

    channelwise = (torch.per_channel_affine, torch.per_channel_symmetric)
    modules, expected = make(), make()
    if RANGES[rank]:
        observe(modules, RANGES[rank])
    observe(expected, [-3.0, 2.0])
    qccl.reset_stats()
    qccl.sync_observers(modules)
    assert qccl.stats()["exact"]["calls"] == 3
    assert_close(modules.state_dict(), expected.state_dict(), rtol=0, atol=0)


def fed(observer, *values):
    if values:
        observer(torch.tensor(values))
    return observer


def ends(observer):
    return [observer.min_val.item(), observer.max_val.item()]


@pytest.mark.parametrize("on_gloo", [False, True])
@pytest.mark.parametrize("kind", [quantization.MinMaxObserver, quantization.HistogramObserver])
@on_ranks(3)
def test_observers_are_matched_by_name(rank, size, kind, on_gloo):
    model = [
        {"expert0": fed(kind(), 0.0, 1.0), "shared": fed(kind(), -2.0, 3.0)},
        {"shared": fed(kind(), -1.0, 4.0), "expert1": fed(kind(), 0.0, 100.0)},
        {},
    ][rank]
    wrap = torch.compile if rank == 1 else lambda module: module
    qccl.sync_observers(wrap(nn.ModuleDict(model)), gloo() if on_gloo else None)
    for name, observer in model.items():
        assert ends(observer) == {"expert0": [0, 1], "expert1": [0, 100], "shared": [-2, 4]}[name]
        if kind is quantization.HistogramObserver:
            assert observer.histogram.sum() == pytest.approx(2)


class LazyObserver(nn.Module):
    """In the manner of torchao's, it has no range until it has seen data."""

    def forward(self, x):
        self.min_val, self.max_val = x.aminmax(dim=-1, keepdim=True)

    def calculate_qparams(self):
        return (self.max_val - self.min_val) / 255, None


@pytest.mark.parametrize("feeders", [(0, 1), (0, 0)])
@on_ranks(2)
def test_observers_that_have_no_range_until_they_see_data(rank, size, feeders):
    model = nn.ModuleList(LazyObserver() for _ in range(3))
    data = [torch.tensor([[0, top], [-top, 0]], dtype=torch.bfloat16) for top in (1, 100)]
    for observer, values, feeder in zip(model, data, feeders, strict=False):
        if rank == feeder:
            observer(values)
    qccl.sync_observers(model)
    for observer, values in zip(model, data, strict=False):
        truth = tuple(values.aminmax(dim=-1, keepdim=True))
        assert_close((observer.min_val, observer.max_val), truth, rtol=0, atol=0)
    assert not hasattr(model[2], "min_val")


@on_ranks(2)
def test_ranks_that_disagree_on_an_observer_all_raise(rank, size):
    kinds = [quantization.MinMaxObserver, quantization.HistogramObserver]
    for odd, message in [
        (kinds[rank](), "'odd' is a HistogramObserver on one rank and a MinMaxObserver"),
        (quantization.HistogramObserver(bins=8 << rank), "'odd' has 16 bins on one rank and 8"),
    ]:
        model = nn.ModuleDict({"fine": fed(kinds[0](), 0.0, 1.0 + rank), "odd": odd})
        with pytest.raises(ValueError, match=message):
            qccl.sync_observers(model)
        assert ends(model["fine"]) == [0, 1 + rank]
    with pytest.raises(ValueError, match="no observers"):
        qccl.sync_observers(nn.Linear(2, 2))


@on_ranks(3)
def test_histograms_merge(rank, size):
    data = [sample(0, (20_000,)), sample(1, (10_000,)) * 0.5 + 3]
    observer = quantization.HistogramObserver(bins=64)
    if rank < len(data):
        observer(data[rank])
    qccl.sync_observers(observer)
    truth = torch.histc(torch.cat(data), 64)
    assert observer.histogram.sum() * size == pytest.approx(truth.sum())
    assert (observer.histogram * size - truth).abs().sum() < 0.05 * truth.sum()
    assert_same_everywhere(observer.histogram, *observer.calculate_qparams())


@on_ranks(3)
def test_ranks_that_disagree_on_channels_all_raise(rank, size):
    observer = quantization.PerChannelMinMaxObserver()
    observer(torch.ones(2 + (rank == 1), 4))
    with pytest.raises(ValueError, match="2 channels on one rank and 3 on another"):
        qccl.sync_observers(observer)


@on_ranks(3)
def test_quantization_aware_training_converts_to_one_model(rank, size):
    torch.manual_seed(0)
    net = quantization.QuantWrapper(
        nn.Sequential(
            nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.Flatten(), nn.Linear(128, 4)
        )
    )
    net.qconfig = quantization.get_default_qat_qconfig(torch.backends.quantized.engine)
    quantization.prepare_qat(net, inplace=True)
    model = DistributedDataParallel(net)
    qccl.compress(model, "int8")
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(6):
        if step == 3:
            qccl.sync_observers(model)
            model.apply(quantization.disable_observer)
            assert_same_everywhere(*net.buffers())
        optimizer.zero_grad()
        model(sample(10 * step + rank, (4, 3, 6, 6)) * (1 + rank)).square().mean().backward()
        optimizer.step()

    converted = quantization.convert(net.eval())
    layers = [converted.module[i] for i in (0, 2, 4)]
    assert all(layer.weight().dtype == torch.qint8 for layer in layers)
    assert_same_everywhere(
        converted(sample(0, (4, 3, 6, 6))),
        torch.tensor([[layer.scale, layer.zero_point] for layer in layers]),
        *(layer.weight().dequantize() for layer in layers),
    )
