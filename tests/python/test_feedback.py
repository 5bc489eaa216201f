"""Error feedback, under qccl.compress and in single calls; and sums of 16-bit floats into fp32."""

import io
import math
import warnings

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import assert_same_everywhere, everyones, on_ranks, relative_error, sample
from test_ddp import backward, perceptron
from test_gradients import (
    USUAL_ERROR,
    Replay,
    averaged,
    both_formats,
    every_way,
    mean_over_ranks,
    parallel,
    three_matrices,
    whole,
)
from test_long_links import far
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import qccl

with_and_without = pytest.mark.parametrize("feedback", [None, True])


def compressed(format, feedback, module=perceptron, group=None, **options):
    model = DistributedDataParallel(module(), process_group=group)
    return model, qccl.compress(model, format, error_feedback=feedback, **options)


def error_at(model, step, scale=1.0):
    inputs = [sample(10 * step + r, (8, 64)) for r in range(model.process_group.size())]
    result = backward(model, inputs[model.process_group.rank()], scale)
    return relative_error(result, backward(perceptron(), torch.cat(inputs)))


def residuals_in(state):
    return state["replicas"][""]["residuals"]


@both_formats
@pytest.mark.parametrize(
    ("way", "feedback"), [("ddp", None), ("ddp", True), ("fsdp", None), ("hsdp", None)]
)
@on_ranks(4)
def test_a_spike_does_not_spoil_the_next_gradients(rank, size, way, feedback, format):
    def make():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64))

    def gradient(model, x, targets):
        model.zero_grad()
        nn.functional.mse_loss(model(x), targets).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        return torch.cat([whole(p.grad).flatten() for p in model.parameters()])

    model = parallel(make(), way)
    qccl.compress(model, format, error_feedback=feedback)
    # Spikes of a whole batch, and of one example on one rank, which leaves half the units out.
    spikes = {3: slice(None), 9: 0, 12: 5, 17: 31}
    for step in range(22):
        x, targets = sample(step, (2, 32, 64))
        if step in spikes:
            targets[spikes[step]] *= 1e5
        ours = gradient(model, x.chunk(size)[rank], targets.chunk(size)[rank])
        assert torch.cosine_similarity(ours, gradient(make(), x, targets), 0) > 0.9, step


class FixedScaler:
    def get_scale(self):
        return 65536.0


@both_formats
@with_and_without
@pytest.mark.parametrize("then", ["scaler added", "resumed with it", "resumed with no scaling"])
@on_ranks(2)
def test_a_loss_scale_that_was_never_reported(rank, size, then, feedback, format):
    model, compression = compressed(format, feedback)
    usual = max(error_at(model, step, 65536) for step in range(4))
    scaler = None if then == "resumed with no scaling" else FixedScaler()
    if then == "scaler added":
        qccl.compress(model, format, error_feedback=feedback, scaler=scaler)
    else:
        model, resumed = compressed(format, feedback, scaler=scaler)
        resumed.load_state_dict(compression.state_dict())
    assert error_at(model, 4, 65536 if scaler else 1) < 1.2 * usual


@with_and_without
@on_ranks(2)
def test_an_impossible_loss_scale_is_refused(rank, size, feedback):
    model, compression = compressed("int4", feedback)
    error_at(model, 0)
    for scale in (1e-40, 0, -1, math.inf, math.nan):
        state = compression.state_dict()
        state["replicas"][""]["loss_scale"] = scale
        with pytest.raises(ValueError, match="loss_scale"):
            compression.load_state_dict(state)


@with_and_without
@on_ranks(2)
def test_a_state_of_the_first_release_counts_in_the_next_step(rank, size, feedback):
    def residuals_of(rank):
        return {name: x / 4 for name, x in three_matrices(100 + rank).items()} | {
            "bias": sample(rank, (9,))
        }

    def first_step(gradient_size, loss_scale, **options):
        model, compression = compressed(
            "int8", feedback, lambda: Replay(**residuals_of(0)), **options
        )
        replica = {
            "rank": rank,
            "world_size": size,
            "loss_scale": loss_scale,
            "residuals": residuals_of(rank),
        }
        compression.load_state_dict({"version": 1, "replicas": {"": replica}})
        assert_close(residuals_in(compression.state_dict()), residuals_of(rank), rtol=0, atol=0)
        gradients = {name: torch.full_like(x, gradient_size) for name, x in residuals_of(0).items()}
        results = averaged(model, gradients)
        assert bool(residuals_in(compression.state_dict())) == bool(feedback)
        assert relative_error(averaged(model, gradients)["bias"] + 1, gradients["bias"] + 1) < 1e-6
        return {name: x - gradient_size for name, x in results.items()}

    owed = mean_over_ranks(residuals_of, size)
    for factor, extra in [
        (1, first_step(1.0, 1.0)),
        (1, first_step(0.0, 1.0)),
        (4, first_step(4.0, 16384.0, scaler=FixedScaler())),
    ]:
        assert all(relative_error(extra[name], factor * owed[name]) < 0.05 for name in owed)
    # It was saved under a loss scale that nobody reported.
    assert all(x.abs().max() < 1e-7 for x in first_step(1e-5, 1.0).values())


def resumed_with(load, format, feedback, group=None):
    """The residuals that a new job has after `load`, and whether it was warned."""
    model, compression = compressed(format, feedback, group=group)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        load(compression)
    residuals = residuals_in(compression.state_dict())
    assert error_at(model, 1) < USUAL_ERROR[format]
    return residuals, any("without the residuals" in str(each.message) for each in caught)


@both_formats
@with_and_without
@on_ranks(4)
def test_the_usual_checkpointers_resume(rank, size, feedback, format, tmp_path):
    pair = dist.new_group([0, 1])
    model, compression = compressed(format, feedback)
    error_at(model, 0)
    own, first_ranks = (
        residuals_in(compression.state_dict()),
        everyones(compression.state_dict())[0],
    )
    dcp.save({"shared": compression, f"rank {rank}": compression}, checkpoint_id=tmp_path)

    def from_key(key, group=None):
        return lambda new: dcp.load({key: new}, checkpoint_id=tmp_path, process_group=group)

    def check(resumed, keeps):
        residuals, warned = resumed
        assert_close(residuals, own if keeps else {}, rtol=0, atol=0)
        assert warned == (bool(feedback) and not keeps)

    check(resumed_with(from_key(f"rank {rank}"), format, feedback), keeps=True)
    mixed = resumed_with(from_key("shared"), format, feedback)
    check(mixed, keeps=bool(mixed[0]))
    # accelerate saves on one rank, and loads that on all.
    check(resumed_with(lambda new: new.load_state_dict(first_ranks), format, feedback), rank == 0)
    if rank < 2:
        check(resumed_with(from_key("shared", pair), format, feedback, pair), keeps=False)
        small_model, small = compressed(format, feedback, group=pair)
        error_at(small_model, 0)
        dcp.save({"small": small}, checkpoint_id=tmp_path / "small", process_group=pair)
    dist.barrier()
    check(
        resumed_with(
            lambda new: dcp.load({"small": new}, checkpoint_id=tmp_path / "small"), format, feedback
        ),
        keeps=False,
    )


@every_way
@on_ranks(4)
def test_the_state_of_any_model_goes_in_a_distributed_checkpoint(rank, size, way, tmp_path):
    compression = qccl.compress(parallel(perceptron(), way), "int4")
    before = compression.state_dict()
    dcp.save({"compression": compression}, checkpoint_id=tmp_path)
    dcp.load({"compression": compression}, checkpoint_id=tmp_path)
    assert compression.state_dict() == before


@both_formats
@with_and_without
@on_ranks(2)
def test_a_residual_waits_while_its_parameter_is_unused(rank, size, feedback, format):
    def error_of_sum(names_at):
        model = DistributedDataParallel(Replay(**three_matrices(0)), find_unused_parameters=True)
        qccl.compress(model, format, error_feedback=feedback)
        gradients = three_matrices(10 * rank)
        results = [
            averaged(model, {name: gradients[name] for name in names_at(step)})
            for step in range(40)
        ]
        used = [result["b1"] for result in results if "b1" in result]
        truth = mean_over_ranks(lambda r: three_matrices(10 * r), size)["b1"]
        return (sum(used) - len(used) * truth).norm() / truth.norm()

    alternating = error_of_sum(lambda step: ["a", f"b{1 + step % 2}"])
    assert alternating < 1.1 * error_of_sum(lambda step: ["a", "b1", "b2"])
    assert not feedback or alternating < USUAL_ERROR[format]


@with_and_without
@on_ranks(2)
def test_buckets_that_overlap_on_a_long_link_have_the_same_bits(rank, size, feedback):
    def run(group):
        model = DistributedDataParallel(
            Replay(**three_matrices(0)), process_group=group, bucket_cap_mb=0.05
        )
        qccl.compress(model, "int4", error_feedback=feedback)
        with model.join(divide_by_initial_world_size=False):
            return [
                averaged(model, three_matrices(10 * step + rank)) for step in range(4 + 3 * rank)
            ]

    assert_close(run(far()), run(None), rtol=0, atol=0)


def reduce_with(call, x, dtype=torch.float32, **options):
    """This rank's part of the sum of `x`."""
    parts, rank = x.chunk(dist.get_world_size()), dist.get_rank()
    output = torch.empty_like(x if call == "all_reduce" else parts[rank], dtype=dtype)
    if call == "all_reduce":
        qccl.all_reduce(x, out=output, **options)
        assert_same_everywhere(output)
        return output.chunk(len(parts))[rank]
    if call == "reduce_scatter":
        qccl.reduce_scatter(output, list(parts), async_op=True, **options).wait()
    else:
        qccl.reduce_scatter_tensor(output, x, **options)
    return output


every_call = pytest.mark.parametrize(
    "call", ["all_reduce", "reduce_scatter", "reduce_scatter_tensor"]
)


@every_call
@on_ranks(3)
def test_single_calls_make_up_for_what_they_drop(rank, size, call):
    x, feedback = sample(rank, (30_000,)), qccl.ErrorFeedback()
    truth = sum(sample(r, (30_000,)) for r in range(size)).chunk(size)[rank]
    results = [reduce_with(call, x, format="int2", feedback=feedback) for _ in range(8)]
    assert relative_error(results[0], truth) > 0.3

    torch.save(feedback.state_dict(), file := io.BytesIO())
    resumed = qccl.ErrorFeedback()
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    results.append(reduce_with(call, x, feedback=resumed))  # An exact call pays all that is owed.
    assert relative_error(sum(results), 9 * truth) < 1e-6 and not resumed.residual.any()


@on_ranks(2)
def test_the_feedback_of_single_calls_goes_in_a_distributed_checkpoint(rank, size, tmp_path):
    saved, resumed = qccl.ErrorFeedback(), qccl.ErrorFeedback()
    qccl.all_reduce(sample(rank, (20_000,)), format="int4", feedback=saved)
    dcp.save({f"rank {rank}": saved}, checkpoint_id=tmp_path)
    dcp.load({f"rank {rank}": resumed}, checkpoint_id=tmp_path)
    assert saved.residual.any() and torch.equal(resumed.residual, saved.residual)
    with pytest.warns(UserWarning, match="without the residual"):
        dcp.load({f"rank {1 - rank}": resumed}, checkpoint_id=tmp_path)
    assert not resumed.residual.any()


@on_ranks(2)
def test_a_distributed_checkpoint_of_the_first_release_loads(rank, size, tmp_path):
    residuals = three_matrices(10 * rank)
    replica = {"rank": rank, "world_size": size, "loss_scale": 1.0, "residuals": residuals}
    dcp.save({f"rank {rank}": {"version": 1, "replicas": {"": replica}}}, checkpoint_id=tmp_path)
    _, compression = compressed("int4", True, lambda: Replay(**residuals))
    dcp.load({f"rank {rank}": compression}, checkpoint_id=tmp_path)
    assert_close(residuals_in(compression.state_dict()), residuals, rtol=0, atol=0)


@every_call
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@on_ranks(3)
def test_halves_are_summed_into_fp32(rank, size, call, dtype):
    terms = [sample(r, (30_000,), dtype) for r in range(size)]
    truth = sum(term.float() for term in terms).chunk(size)[rank]
    assert torch.equal(reduce_with(call, terms[rank]), truth)
    assert 0.002 < relative_error(reduce_with(call, terms[rank], format="int8"), truth) < 0.015


@on_ranks(2)
def test_feedback_that_does_not_fit_is_refused_and_kept(rank, size):
    x, feedback = sample(rank, (20_000,)), qccl.ErrorFeedback()
    with pytest.raises(qccl.ArgumentError, match="error feedback needs SUM or AVG of float32"):
        qccl.all_reduce(torch.arange(5), feedback=feedback)
    qccl.all_reduce(x, format="int4", feedback=feedback)
    owed = feedback.residual.clone()
    for message, tensor, options in [
        ("the error feedback has a count of 20000", x[:10_000], {}),
        ("need SUM or AVG, not MAX", x, {"op": dist.ReduceOp.MAX}),
        ("disagree on", x, {"feedback": feedback if rank == 0 else None}),
    ]:
        with pytest.raises(qccl.ArgumentError, match=message):
            qccl.all_reduce(tensor, **{"format": "int4", "feedback": feedback} | options)
    with pytest.raises(TypeError, match="qccl.ErrorFeedback, not bool"):
        qccl.all_reduce(x, feedback=True)
    for damage, message in [
        ({"version": 2}, "version 2"),
        ({"residual": ("", owed / 0)}, "damaged"),
    ]:
        with pytest.raises(ValueError, match=message):
            feedback.load_state_dict(feedback.state_dict() | damage)
    assert owed.any() and torch.equal(feedback.residual, owed)
