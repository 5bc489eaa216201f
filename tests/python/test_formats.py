"""qccl.all_reduce and its kin, and the counters."""

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same_everywhere, gloo, on_ranks, sample
from torch.distributed import ReduceOp

import qccl
from qccl import _native

COUNT = 3 * 128 * 100


def assert_lossy_but_within(value, truth, bound):
    assert 0 < (value - truth).abs().max() <= bound


@pytest.mark.parametrize("format", [*qccl.formats(), "int4:64"])
@on_ranks(3)
def test_all_reduce(rank, size, format):
    inputs = torch.stack([sample(r, (COUNT,)) for r in range(size)])
    x = inputs[rank].clone()
    qccl.reset_stats()
    qccl.all_reduce(x, format=format, async_op=True).wait()

    counters = qccl.stats()[format]
    assert (counters["calls"], counters["logical_bytes"]) == (1, x.nbytes)
    two_shots = 2 * (size - 1) / size * _native.round_trip(inputs[0], format)[1]
    assert counters["wire_bytes"] + counters["saved_bytes"] == pytest.approx(two_shots, rel=0.02)
    assert_lossy_but_within(
        x, inputs.sum(0), 2.1 * qccl.error_bound(format) * size * inputs.abs().max()
    )
    assert_same_everywhere(x)


@on_ranks(3)
def test_the_other_collectives(rank, size):
    inputs = torch.stack([sample(r, (size, COUNT)) for r in range(size)])
    mine, once = inputs[rank], qccl.error_bound("int8") * inputs.abs().max()

    def check(call, truth, terms=1):
        output = mine.clone()[: len(truth)] if truth.dim() > 1 else mine[0].clone()
        call(output)
        assert_lossy_but_within(output, truth, terms * once)

    int8 = {"format": "int8"}
    check(lambda x: qccl.broadcast(x, 1, **int8), inputs[1])
    check(lambda x: qccl.all_gather(list(x), mine[0], **int8), inputs[:, 0])
    check(lambda x: qccl.all_gather_into_tensor(x, mine[:1], **int8), inputs[:, 0])
    check(lambda x: qccl.all_to_all(list(x), list(mine), **int8), inputs[:, rank])
    check(lambda x: qccl.all_to_all_single(x, mine, **int8), inputs[:, rank])
    check(lambda x: qccl.reduce_scatter(x, list(mine), **int8), inputs.sum(0)[rank], size)
    check(lambda x: qccl.reduce_scatter_tensor(x, mine, ReduceOp.AVG, **int8), inputs.mean(0)[rank])
    x = mine.clone()
    qccl.reduce(x, 2, **int8)
    if rank == 2:
        assert_lossy_but_within(x, inputs.sum(0), size * once)


@on_ranks(3)
def test_what_cannot_be_compressed_is_exact_and_counted(rank, size):
    qccl.reset_stats()
    for dtype, count, op in [
        (torch.int64, COUNT, ReduceOp.SUM),
        (torch.float64, COUNT, ReduceOp.MAX),
        (torch.float32, COUNT, ReduceOp.MAX),
        (torch.float32, 2, ReduceOp.SUM),
    ]:
        ours, theirs = (sample(rank, (count,), torch.int32).to(dtype) for _ in range(2))
        qccl.all_reduce(ours, op, format="INT4")
        dist.all_reduce(theirs, op, gloo())
        assert torch.equal(ours, theirs)
    expected = {"exact_calls": 4, "exact_for_dtype": 2, "exact_for_op": 1, "exact_for_size": 1}
    assert expected.items() <= qccl.stats()["int4"].items()
    assert qccl.stats(by="collective")["all_reduce"]["calls"] == 4


@on_ranks(3)
def test_a_group_with_a_format(rank, size):
    group = dist.new_group(pg_options=qccl.Options(format="int8"))
    dist.all_reduce(torch.ones(COUNT), group=group)
    assert qccl.stats(group).keys() == {"int8"}
    assert qccl.stats(group)["int8"]["wire_bytes"] < 2 * COUNT
    dist.destroy_process_group(group)


@on_ranks(3)
def test_other_backends_are_refused(rank, size):
    with pytest.raises(ValueError, match="needs a qccl process group.*gloo"):
        qccl.all_reduce(torch.ones(1), group=gloo(), format="int8")


@on_ranks(2)
def test_inside_a_compiled_function(rank, size):
    @torch.compile(backend="aot_eager")
    def doubled_sum(x):
        x = 2 * x
        qccl.all_reduce(x, format="int8")
        return x + 1

    qccl.reset_stats()
    for _ in range(2):
        assert doubled_sum(torch.ones(COUNT)).mean() == pytest.approx(2 * size + 1, rel=0.01)
    assert qccl.stats()["int8"]["calls"] == 2
