"""DistributedDataParallel, exact and compressed."""

import copy
import io
import math

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same_everywhere, gloo, on_ranks, relative_error, sample
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import qccl

# The relative L2 error of gradients: at most, and at least.
ERRORS = {"exact": (1e-6, -1), "int8": (0.02, 0.001), "int4": (0.25, 0.02)}


def perceptron():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 64))


def pair(make, format, ddp_options=None, **options):
    """The same model twice: compressed, and on stock Gloo."""
    ours = DistributedDataParallel(make(), **ddp_options or {})
    qccl.compress(ours, format, **options)
    return ours, DistributedDataParallel(make(), process_group=gloo(), **ddp_options or {})


def gradients(model):
    present = [p.grad for p in model.parameters() if p.grad is not None]
    return torch.cat([gradient.to_dense().flatten() for gradient in present])


def backward(model, x, scale=1.0):
    model.zero_grad()
    (model(x).square().mean() * scale).backward()
    return gradients(model) / scale


def assert_within_format(ours, theirs, format):
    most, least = ERRORS[format]
    assert least < relative_error(ours, theirs) < most
    assert_same_everywhere(ours)


@pytest.mark.parametrize("format", ERRORS)
@on_ranks(3)
def test_only_gradients_are_compressed(rank, size, format):
    ours, theirs = pair(perceptron, format, {"gradient_as_bucket_view": format == "int8"})
    for step in range(3):
        x = sample(10 * step + rank, (8, 64))
        assert_within_format(backward(ours, x), backward(theirs, x), format)
    metric, truth = sample(rank, (50_000,)), sample(rank, (50_000,))
    dist.all_reduce(metric)
    dist.all_reduce(truth, group=gloo())
    assert_close(metric, truth)


@on_ranks(2)
def test_error_feedback_is_off_by_default_and_makes_errors_cancel(rank, size):
    def error_of_mean(format, **options):
        ours, theirs = pair(perceptron, format, **options)
        x = sample(rank, (8, 64))
        return relative_error(sum(backward(ours, x) for _ in range(20)) / 20, backward(theirs, x))

    assert error_of_mean("int4", error_feedback=True) < error_of_mean("int4") / 8
    assert error_of_mean("int8", error_feedback=True) < error_of_mean("int8") / 8


class Mixed(nn.Module):
    """Has frozen, unused and eval-mode parts."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.frozen = nn.Linear(64, 64).requires_grad_(False)
        self.norm = nn.BatchNorm1d(64).eval()
        self.unused = nn.Linear(64, 64)
        self.body = perceptron()

    def forward(self, x):
        return self.body(self.norm(self.frozen(x)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@on_ranks(2)
def test_frozen_unused_and_eval_parts_train_in_mixed_precision(rank, size, dtype):
    model, before = DistributedDataParallel(Mixed(), find_unused_parameters=True), Mixed()
    scaler = torch.amp.GradScaler("cpu", enabled=dtype == torch.float16)
    qccl.compress(model, "int4", error_feedback=True, scaler=scaler)
    optimizer, losses = torch.optim.Adam(model.parameters(), 3e-3), []
    x = sample(rank, (8, 64))
    for _ in range(20):
        optimizer.zero_grad()
        with torch.autocast("cpu", dtype):
            losses.append(nn.functional.mse_loss(model(x).float(), x))
        scaler.scale(losses[-1]).backward()
        scaler.step(optimizer)
        scaler.update()

    assert losses[-1] < losses[0] / 10
    assert_same_everywhere(*model.parameters())
    assert model.module.unused.weight.grad is None
    assert_close(model.module.frozen.state_dict(), before.frozen.state_dict(), rtol=0, atol=0)
    assert_close(dict(model.module.norm.named_buffers()), dict(before.norm.named_buffers()))


@pytest.mark.parametrize("layout", ["channels_last", "permuted"])
@pytest.mark.parametrize("format", ERRORS)
@on_ranks(2)
def test_conv_weights_in_other_layouts(rank, size, layout, format):
    def make():
        torch.manual_seed(0)
        conv = nn.Conv2d(32, 48, 3)
        if layout == "channels_last":
            return conv.to(memory_format=torch.channels_last)
        conv.weight.data = conv.weight.data.permute(3, 1, 0, 2).contiguous().permute(2, 1, 3, 0)
        return conv

    ours = DistributedDataParallel(make())
    qccl.compress(ours, format)
    for step in range(3):
        inputs = [sample(10 * step + r, (2, 32, 6, 6)) for r in range(size)]
        truth = backward(make(), torch.cat(inputs))
        assert_within_format(backward(ours, inputs[rank]), truth, format)


@on_ranks(2)
def test_sparse_gradients_stay_exact(rank, size):
    def make():
        torch.manual_seed(0)
        return nn.Sequential(nn.Embedding(1000, 64, sparse=True), perceptron())

    ours, theirs = pair(make, "int4")
    for model in (ours, theirs):
        backward(model, torch.arange(300) + 200 * rank)
    sparse = [model.module[0].weight.grad for model in (ours, theirs)]
    assert sparse[0].is_sparse
    assert_close(sparse[0].to_dense(), sparse[1].to_dense(), rtol=1e-6, atol=0)
    assert_within_format(gradients(ours.module[1]), gradients(theirs.module[1]), "int4")


@on_ranks(2)
def test_an_overflow_on_one_rank_skips_the_step_on_all(rank, size):
    model, scaler = DistributedDataParallel(perceptron()), torch.amp.GradScaler("cpu", 1024)
    compression = qccl.compress(model, "int4", error_feedback=True, scaler=scaler)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    spike = model.module[2].bias.register_hook(lambda g: g * (math.inf if rank == 1 else 1))
    for overflows in (True, False):
        optimizer.zero_grad()
        scaler.scale(model(sample(rank, (8, 64))).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        spike.remove()
        assert torch.equal(model.module[0].weight, perceptron()[0].weight) == overflows
        residuals = compression.state_dict()["replicas"][""]["residuals"]
        assert any(residual.any() for residual in residuals.values()) != overflows
    assert scaler.get_scale() == 512 and gradients(model).isfinite().all()


@on_ranks(2)
def test_a_change_of_loss_scale_does_not_distort_the_residual(rank, size):
    def run(scales):
        model, scaler = DistributedDataParallel(perceptron()), torch.amp.GradScaler("cpu")
        qccl.compress(model, "int4", error_feedback=True, scaler=scaler)
        scaler.scale(torch.ones(()))
        for step, scale in enumerate(scales):
            scaler.update(scale)
            yield backward(model, sample(10 * step + rank, (8, 64)), scale)

    assert_close(list(run([1024.0, 1.0, 2.0, 65536.0])), list(run([1.0] * 4)), rtol=0, atol=0)


@on_ranks(2)
def test_no_sync(rank, size):
    ours, theirs = pair(perceptron, "int8")
    qccl.reset_stats()
    for model in (ours, theirs):
        with model.no_sync():
            model(sample(rank, (8, 64))).square().mean().backward()
        model(sample(rank + 5, (8, 64))).square().mean().backward()
    assert qccl.stats()["int8"]["calls"] == 1
    assert_within_format(gradients(ours), gradients(theirs), "int8")


@pytest.mark.parametrize("divide_by_initial_world_size", [True, False])
@pytest.mark.parametrize("format", ["int8", "int4"])
@on_ranks(3)
def test_join(rank, size, format, divide_by_initial_world_size):
    def run(model):
        with model.join(divide_by_initial_world_size):
            return [backward(model, sample(10 * s + rank, (8, 64))) for s in range(2 * rank)]

    ours, theirs = map(run, pair(perceptron, format))
    for value, truth in zip(ours, theirs, strict=True):
        assert ERRORS[format][1] < relative_error(value, truth) < ERRORS[format][0]


@on_ranks(2)
def test_torch_compile(rank, size):
    ours = torch.compile(DistributedDataParallel(perceptron()), backend="aot_eager")
    qccl.compress(ours, "int8")
    x = sample(rank, (8, 64))
    truth = backward(DistributedDataParallel(perceptron(), process_group=gloo()), x)
    assert_within_format(backward(ours, x), truth, "int8")


@pytest.mark.parametrize("buckets_match", [True, False])
@on_ranks(2)
def test_resume(rank, size, buckets_match):
    # DDP regroups its buckets after a first step, unless it looks for unused parameters.
    def start():
        module = Mixed()
        module.unused.requires_grad_(buckets_match)
        model = DistributedDataParallel(module, find_unused_parameters=buckets_match)
        return model, qccl.compress(model, "int4", error_feedback=True)

    def train(model, steps):
        for step in steps:
            backward(model, sample(10 * step + rank, (8, 64)))
            torch.optim.SGD(model.parameters(), 0.5).step()
        return nn.utils.parameters_to_vector(model.parameters()).detach()

    (straight, saving), (resumed, loading), file = start(), start(), io.BytesIO()
    halfway = train(straight, range(3))
    torch.save([straight.state_dict(), saving.state_dict()], file)
    weights, state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    resumed.load_state_dict(weights)
    loading.load_state_dict(state)
    assert state["replicas"][""]["residuals"]["body.0.weight"].any()
    assert_close(loading.state_dict(), saving.state_dict(), rtol=0, atol=0)

    moves = [train(model, range(3, 6)) - halfway for model in (resumed, straight)]
    assert relative_error(*moves) < 0.1  # The scales that equalize them have started afresh.


@on_ranks(2)
def test_a_state_that_does_not_fit_is_refused(rank, size):
    model = DistributedDataParallel(perceptron())
    compression = qccl.compress(model, "int4", error_feedback=True)
    backward(model, sample(rank, (8, 64)))
    good = compression.state_dict()
    for change, message in [
        ({"residuals": {"0.bias": torch.ones(3)}}, "no '0.bias' of shape"),
        ({"residuals": {"0.bias": torch.full((256,), math.nan)}}, "damaged"),
    ]:
        with pytest.raises(ValueError, match=message):
            compression.load_state_dict({**good, "replicas": {"": good["replicas"][""] | change}})
    with pytest.raises(ValueError, match="version 2"):
        compression.load_state_dict({**good, "version": 2})
    assert_close(compression.state_dict(), good, rtol=0, atol=0)


@on_ranks(2)
def test_compress_says_where_it_cannot_apply(rank, size):
    with pytest.raises(TypeError, match="wrap or shard"):
        qccl.compress(perceptron())
    with pytest.raises(TypeError, match="DataParallel keeps its replicas in one process"):
        qccl.compress(nn.DataParallel(perceptron()))
    with pytest.raises(ValueError, match="int9"):
        qccl.compress(DistributedDataParallel(perceptron()), "int9")
    with torch._dynamo.config.patch(optimize_ddp="python_reducer"):
        with pytest.raises(ValueError, match="python_reducer"):
            qccl.compress(DistributedDataParallel(perceptron()))
    with pytest.warns(UserWarning, match="dtype torch.float64"):
        qccl.compress(DistributedDataParallel(perceptron().double()))
    with pytest.warns(UserWarning, match="smaller than"):
        qccl.compress(DistributedDataParallel(nn.Linear(2, 2)))


@on_ranks(2)
def test_a_copy_warns_that_it_is_exact_and_can_be_compressed_again(rank, size):
    ours, theirs = pair(perceptron, "int8")
    with pytest.warns(UserWarning, match="call qccl.compress on the copy"):
        copied = copy.deepcopy(ours)
    x = sample(rank, (8, 64))
    for format in ("int4", "exact", "int8"):
        qccl.compress(copied, format)
        assert_within_format(backward(copied, x), backward(theirs, x), format)
