"""Under qccl.compress each gradient keeps its own precision, whatever its neighbours."""

import functools

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same_everywhere, on_ranks, relative_error, sample
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard
from torch.nn.parallel import DistributedDataParallel

import qccl

# Each way to parallelize, with each of the two usual formats.
every_way = pytest.mark.parametrize("way", ["ddp", "fsdp", "hsdp"])
both_formats = pytest.mark.parametrize("format", ["int8", "int4"])
# The relative error of a matrix whose values are all of one size.
USUAL_ERROR = {"int8": 0.02, "int4": 0.3}


def parallel(model, way, **options):
    if way == "ddp":
        return DistributedDataParallel(model, **options)
    size = dist.get_world_size()
    shape, names = ((size,), ("shard",)) if way == "fsdp" else ((2, size // 2), ("copy", "shard"))
    return fully_shard(model, mesh=init_device_mesh("cpu", shape, mesh_dim_names=names), **options)


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor.detach()


def share(batch):
    return batch.chunk(dist.get_world_size())[dist.get_rank()]


def train(model, loss_at, steps, rate=1e-3):
    optimizer = torch.optim.Adam(model.parameters(), rate, foreach=True)
    for step in range(steps):
        optimizer.zero_grad()
        loss_at(model, step).backward()
        optimizer.step()
    return model


def compressed_calls(format):
    return qccl.stats()[format]["calls"] - qccl.stats()[format]["exact_calls"]


class Replay(nn.Module):
    """Its gradients are its inputs. A parameter whose input is missing is not used."""

    def __init__(self, **like):
        super().__init__()
        for name, tensor in like.items():
            self.register_parameter(name, nn.Parameter(torch.zeros_like(tensor)))

    def forward(self, gradients):
        return sum((getattr(self, name) * x).sum() for name, x in gradients.items())


def averaged(model, gradients):
    model.zero_grad()
    model(gradients).backward()
    parameters = dict(getattr(model, "module", model).named_parameters())
    return {name: whole(parameters[name].grad).clone() for name in gradients}


def mean_over_ranks(gradients_of, size):
    everyone = [gradients_of(rank) for rank in range(size)]
    return {name: sum(each[name] for each in everyone) / size for name in everyone[0]}


def accuracy_with_an_unscaled_feature(wrap=lambda model: model, share=lambda batch: batch):
    """That feature makes even an exact run swing by 0.1, so this is the best of the last steps."""

    def examples(seed, count):
        x = sample(seed, (count, 32))
        return x * torch.tensor([3000.0] + [1.0] * 31), x[:, 1:] @ sample(0, (31,)) > 0

    def loss_at(model, step):
        if step >= 600 and step % 5 == 0:
            with torch.no_grad():
                accuracies.append(((model(held_out)[:, 0] > 0) == answers).float().mean().item())
        x, labels = map(share, examples(1 + step, 128))
        return nn.functional.binary_cross_entropy_with_logits(model(x)[:, 0], labels.float())

    accuracies, (held_out, answers) = [], examples(9999, 1000)
    torch.manual_seed(0)
    train(wrap(nn.Sequential(nn.Linear(32, 256), nn.ReLU(), nn.Linear(256, 1))), loss_at, 800)
    return max(accuracies)


exact_accuracy = functools.cache(accuracy_with_an_unscaled_feature)


def check_an_unscaled_feature(way, format):
    def wrap(model):
        model = parallel(model, way)
        qccl.compress(model, format)
        qccl.reset_stats()
        return model

    assert accuracy_with_an_unscaled_feature(wrap, share) > exact_accuracy() - 0.04 > 0.9
    assert compressed_calls(format) >= 800


@both_formats
@pytest.mark.parametrize("way", ["ddp", "fsdp"])
@on_ranks(2)
def test_one_unscaled_feature_does_not_stop_learning(rank, size, way, format):
    check_an_unscaled_feature(way, format)


@on_ranks(4)
def test_one_unscaled_feature_does_not_stop_hsdp(rank, size):
    check_an_unscaled_feature("hsdp", "int4")


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Linear(16, 384), nn.Tanh(), nn.Linear(384, 48))
        self.first, self.second = nn.Linear(48, 1), nn.Linear(48, 1)

    def forward(self, x):
        features, targets = self.body(x), x @ sample(0, (16, 2)) / 4
        outputs = torch.cat([self.first(features), self.second(features)], 1)
        return (outputs - targets).square().mean(0)


@both_formats
@every_way
@on_ranks(4)
def test_a_head_with_a_small_loss_weight_learns(rank, size, way, format):
    def error_of_second_head(model, share):
        weights = torch.tensor([1, 1e-3])
        train(model, lambda model, step: model(share(sample(step + 1, (64, 16)))) @ weights, 40)
        with torch.no_grad():
            return model(sample(9999, (1000, 16)))[1]

    model = parallel(TwoHeads(), way)
    qccl.compress(model, format)
    exact = error_of_second_head(TwoHeads(), lambda batch: batch)
    assert error_of_second_head(model, share) < 1.3 * exact


@both_formats
@every_way
@on_ranks(4)
def test_a_small_vector_beside_a_large_scalar_moves(rank, size, way, format):
    gradients = {
        "small": torch.full((16,), 0.01),
        "large": torch.full((1,), 5.0),
        "bulk": sample(0, (128, 128)),
    }
    model = parallel(module := Replay(**gradients), way)
    qccl.compress(model, format)
    qccl.reset_stats()
    train(model, lambda model, step: model(gradients), 100, 1e-2)
    assert whole(module.small).tolist() == pytest.approx([-1] * 16, abs=1e-4)
    assert compressed_calls(format) >= 100


def uneven_gradients(seed, large=0):
    """Gradients, and the size of each value. `large` says which columns and rows dominate."""

    def sizes(*shape):
        size = torch.ones(shape)
        size[:, large::5] *= 3000
        size[large::3] *= 100
        size[:, 7] = 0
        return size

    all_sizes = {
        "short_rows": sizes(256, 32),
        "long_rows": 1e-6 * sizes(48, 300),
        "conv": sizes(32, 24, 3, 3),
        "channels_last": sizes(32, 24, 3, 3).to(memory_format=torch.channels_last),
    }
    return {name: s * sample(seed, s.shape) for name, s in all_sizes.items()}, all_sizes


@both_formats
@every_way
@on_ranks(4)
def test_rows_and_columns_keep_their_precision_as_their_sizes_shift(rank, size, way, format):
    like = uneven_gradients(0)[1]
    if way != "ddp":  # FSDP2 takes only contiguous parameters.
        like["channels_last"] = like["channels_last"].contiguous()
    model = parallel(Replay(**like), way)
    qccl.compress(model, format)
    for step in range(34):
        # The loss scale changes too, which must make no difference.
        large, scale = int(step >= 9), 2.0 ** (16 * (step % 2))
        gradients, sizes = uneven_gradients(10 * step + rank, large)
        gradients = {name: scale * x for name, x in gradients.items()}
        if step not in (0, 7, 33):
            model(gradients).backward()
            model.zero_grad()
            continue
        truths = mean_over_ranks(lambda r: uneven_gradients(10 * step + r, large)[0], size)  # noqa: B023
        for name, result in averaged(model, gradients).items():
            unit = sizes[name].clamp_min(1e-30)
            error = relative_error(result / scale / unit, truths[name] / unit)
            assert USUAL_ERROR[format] / 10 < error < USUAL_ERROR[format], (step, name)
            assert not result[:, 7].any()
            assert_same_everywhere(result.contiguous())


@both_formats
@pytest.mark.parametrize("large", [(5, 3), (slice(None, None, 4), slice(8))], ids=["one", "a grid"])
@on_ranks(2)
def test_large_values_that_fill_no_row_or_column_arrive(rank, size, large, format):
    def gradients_of(rank, step):
        weight = sample(10 * step + rank, (256, 48))
        weight[large] = 3000 * (2 + rank) if step == 0 or step > 9 else weight[large]
        return {"weight": weight}

    model = parallel(Replay(**gradients_of(0, 0)), "ddp")
    qccl.compress(model, format)
    for step in range(44):
        result = averaged(model, gradients_of(rank, step))["weight"]
        truth = mean_over_ranks(functools.partial(gradients_of, step=step), size)["weight"]
        if step == 0 or step > 9:
            assert relative_error(result[large], truth[large]) < USUAL_ERROR[format], step
    assert relative_error(result[:, 8:], truth[:, 8:]) < USUAL_ERROR[format]


@on_ranks(2)
def test_a_gather_of_mixed_dtypes_travels_exact(rank, size):
    model = normalized_perceptron()
    model[0].bfloat16().requires_grad_(False)
    weight = model[2].weight.detach().clone()
    qccl.compress(parallel(model, "fsdp"), "int8", parameter_format="int8")
    model.unshard()
    assert torch.equal(model[2].weight, weight)


@on_ranks(2)
def test_shards_of_other_axes_and_parameters_with_no_gradient(rank, size):
    like = {name: x.contiguous() for name, x in uneven_gradients(0)[1].items()}
    model = parallel(Replay(**like), "fsdp", shard_placement_fn=lambda parameter: Shard(1))
    qccl.compress(model, "int8")
    for unused in ("conv", "channels_last", "short_rows"):
        gradients, sizes = uneven_gradients(rank)
        truths = mean_over_ranks(lambda r: uneven_gradients(r)[0], size)
        del gradients[unused]
        for name, result in averaged(model, gradients).items():
            unit = sizes[name].clamp_min(1e-30)
            assert 0.002 < relative_error(result / unit, truths[name] / unit) < 0.02


def three_matrices(seed):
    return {name: sample(seed + i, (128, 128)) for i, name in enumerate(["a", "b1", "b2"])}


@every_way
@on_ranks(4)
def test_a_parameter_has_its_own_format_and_its_error_is_measured(rank, size, way):
    def gradients_of(rank):
        return three_matrices(10 * rank) | {
            "vector": sample(rank, (512,)),
            "bias": sample(rank, (8,)),
        }

    model = parallel(Replay(**gradients_of(0)), way)
    compression = qccl.compress(
        model, "int4", formats={"b?": "int8", "b2": "exact", "vector": "int6"}
    )
    with compression.measure() as measured:
        results = averaged(model, gradients_of(rank))
    truths = mean_over_ranks(gradients_of, size)
    ranges = {
        "a": (0.05, 0.3),
        "b1": (0.003, 0.02),
        "b2": (0, 1e-6),
        "vector": (0.02, 0.05),
        "bias": (0, 1e-6),
    }
    assert measured.keys() == ranges.keys()
    for name, (least, most) in ranges.items():
        error = relative_error(results[name], truths[name])
        assert least <= error < most, name
        assert measured[name].relative_error == pytest.approx(error, abs=1e-6)
        assert measured[name].zeroed == pytest.approx((results[name] == 0).float().mean().item())

    qccl.reset_stats()
    model(gradients_of(rank)).backward()
    calls = {kind: counters["calls"] for kind, counters in qccl.stats(by="collective").items()}
    reductions = calls.get("all_reduce", 0) + calls.get("reduce_scatter", 0)
    assert reductions == qccl.stats()["int4"]["calls"], "measuring has not stopped"


@on_ranks(2)
def test_formats_names_modules_and_refuses_what_matches_nothing(rank, size):
    model = DistributedDataParallel(nn.Sequential(nn.Linear(128, 128), nn.Linear(128, 128)))
    for key in ("1", "1.weight", "module.1", "*1.w*"):
        with qccl.compress(model, "exact", formats={key: "int4"}).measure() as measured:
            model(sample(rank, (8, 128))).square().sum().backward()
        assert measured["0.weight"].relative_error == 0 < measured["1.weight"].relative_error
    with pytest.raises(ValueError, match="'2', which matches none"):
        qccl.compress(model, formats={"2": "exact"})
    with pytest.raises(ValueError, match="int9"):
        qccl.compress(model, formats={"1": "int9"})
    with pytest.warns(UserWarning, match="none is a matrix"):
        qccl.compress(DistributedDataParallel(nn.Linear(1 << 14, 1)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.complex64], ids=str)
@on_ranks(2)
def test_gradients_of_other_dtypes(rank, size, dtype):
    model = DistributedDataParallel(nn.Linear(128, 130, dtype=dtype))
    with qccl.compress(model, "int8", error_feedback=True).measure() as measured:
        model(sample(rank, (8, 128), dtype)).abs().sum().backward()
    assert measured["bias"].relative_error == 0 and 0.002 < measured["weight"].relative_error < 0.02


def normalized_perceptron():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(128, 128), nn.LayerNorm(128), nn.Linear(128, 128))
    nn.init.constant_(model[1].bias, 0.002)
    return model


def weights_in_use(model):
    """Copies of the parameters as forward has them, and then as backward does."""
    seen, layer = [], model[1]

    def look(*_):
        seen.append({name: p.detach().clone() for name, p in model.named_parameters()})

    layer.register_forward_hook(lambda _, __, output: (look(), output.register_hook(look)) and None)
    model(sample(0, (8, 128))).sum().backward()
    return seen


@both_formats
@pytest.mark.parametrize("way", ["fsdp", "hsdp"])
@on_ranks(4)
def test_a_lossy_gather_leaves_vectors_and_exempt_weights_exact(rank, size, way, format):
    model = parallel(normalized_perceptron(), way)
    qccl.compress(model, format, formats={"2": "exact"}, parameter_format=format)
    forward, _ = weights_in_use(model)
    for name, parameter in normalized_perceptron().named_parameters():
        assert torch.equal(forward[name], parameter) == (name != "0.weight"), name


@both_formats
@pytest.mark.parametrize("reshard", [True, 2])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16], ids=str)
@on_ranks(4)
def test_backward_has_the_weights_that_forward_had(rank, size, reshard, dtype, format):
    model = nn.Sequential(normalized_perceptron())
    parallel(model[0], "fsdp", reshard_after_forward=reshard, mp_policy=MixedPrecisionPolicy(dtype))
    qccl.compress(parallel(model, "fsdp"), format, parameter_format=format)
    forward, backward = weights_in_use(model[0])
    torch.testing.assert_close(forward, backward, rtol=0, atol=0)
    assert 0.003 < relative_error(forward["0.weight"], normalized_perceptron()[0].weight) < 0.1
