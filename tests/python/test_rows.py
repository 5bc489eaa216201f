"""The calls that cut quantized tensors into rows."""

import dataclasses
import time

import pytest
import torch
import torch.distributed as dist
from ranks import gloo, on_ranks, sample
from test_subclasses import Wrapped
from torch.testing import assert_close

import qccl

HIDDEN = 512
# Rank 1 has nothing to send, and rank 2 gets nothing.
ROWS = [[3, 200, 0, 1], [0, 0, 0, 0], [70, 0, 0, 5], [1, 2, 0, 90]]
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def fp8(seed, rows, block=(1, 128)):
    scale = sample(seed + 9, (-(-rows // block[0]), HIDDEN // block[1]))
    return qccl.Quantized(sample(seed, (rows, HIDDEN)).to(torch.float8_e4m3fn), scale, block=block)


def nvfp4(seed, rows, tensor_scale=0.5):
    codes = sample(seed, (rows, HIDDEN // 2), torch.uint8).view(torch.float4_e2m1fn_x2)
    scale = sample(seed + 9, (rows, HIDDEN // 16)).to(torch.float8_e4m3fn)
    return qccl.Quantized(codes, scale, block=(1, 16), tensor_scale=torch.tensor(tensor_scale))


def values_of(x):
    """By PyTorch's arithmetic."""
    scale = x.scale.float() * (1 if x.tensor_scale is None else x.tensor_scale)
    scale = scale.repeat_interleave(x.block[0], 0).repeat_interleave(x.block[1], 1)
    if not x.packed:
        return x.data.float() * scale[: len(x.data)]
    pairs = x.data.view(torch.uint8).long()
    return E2M1[torch.stack([pairs & 15, pairs >> 4], -1)].flatten(1) * scale


def by_gloo(tensor, rank):
    """The bytes that a plain all_to_all brings."""
    counts, sent = [rows[rank] for rows in ROWS], tensor.view(torch.uint8)
    output = sent.new_empty(sum(counts), sent.shape[1])
    dist.all_to_all_single(output, sent, counts, ROWS[rank], gloo())
    return output


def assert_bits(tensor, truth, like):
    assert tensor.dtype == like.dtype and tensor.view(torch.uint8).equal(truth)


@pytest.mark.parametrize("make", [fp8, nvfp4])
@on_ranks(4)
def test_one_call_brings_what_three_plain_ones_do(rank, size, make):
    tokens, experts = make(rank, sum(ROWS[rank])), sample(rank, (sum(ROWS[rank]), 2), torch.int64)
    truths = [by_gloo(x, rank) for x in (tokens.data, tokens.scale, experts)]
    qccl.reset_stats()
    (mine, my_experts), counts = qccl.dispatch([tokens, experts], torch.tensor(ROWS[rank]))
    assert counts == [rows[rank] for rows in ROWS]
    assert (mine.block, mine.tensor_scale) == (tokens.block, tokens.tensor_scale)
    sent = torch.tensor([qccl.stats()["exact"]["wire_bytes"], sum(ROWS[rank]) - ROWS[rank][rank]])
    dist.all_reduce(sent)
    assert 1 <= sent[0] / sent[1] / sum(truth.shape[1] for truth in truths) < 1.02

    known, known_experts = make(99, sum(counts)), torch.empty_like(my_experts)
    qccl.all_to_all_single(
        [known, known_experts], [tokens, experts], counts, ROWS[rank], async_op=True
    ).wait()
    for got in ([mine.data, mine.scale, my_experts], [known.data, known.scale, known_experts]):
        for each in zip(got, truths, [tokens.data, tokens.scale, experts], strict=True):
            assert_bits(*each)


@on_ranks(4)
def test_rows_are_dequantized_with_their_senders_scales(rank, size):
    count = sum(ROWS[rank])
    for tokens in (fp8(rank, count), nvfp4(rank, count, 2.0**rank)):
        truth = by_gloo(values_of(tokens).bfloat16(), rank).view(torch.bfloat16)
        values, counts = qccl.dispatch(tokens, ROWS[rank], dtype=torch.bfloat16)
        assert_close(values, truth, rtol=0, atol=0)
        qccl.all_to_all_single(values.zero_(), tokens, counts, ROWS[rank])
        assert_close(values, truth, rtol=0, atol=0)


@on_ranks(3)
def test_reduce_scatter_sums_the_values(rank, size):
    def qint8(seed):
        return torch.quantize_per_tensor(sample(seed, (24, HIDDEN)), 0.1 + seed, seed, torch.qint8)

    for make, values in [
        (lambda seed: fp8(seed, 24, (8, 128)), values_of),
        (lambda seed: nvfp4(seed, 24, 1.0 + seed), values_of),
        (qint8, torch.dequantize),
    ]:
        output = torch.empty(8, HIDDEN)
        qccl.reduce_scatter_tensor(output, make(rank), dist.ReduceOp.AVG)
        assert_close(output, sum(values(make(r)) for r in range(size)).chunk(size)[rank] / size)


@on_ranks(2)
def test_the_other_collectives_dequantize_too(rank, size):
    mine, truths = fp8(rank, 4), [values_of(fp8(r, 4)) for r in range(size)]
    one, whole = torch.empty(4, HIDDEN), torch.empty(4 * size, HIDDEN)
    qccl.all_gather_into_tensor(whole, mine)
    assert whole.equal(torch.cat(truths))
    qccl.broadcast(mine if rank else None, 1, out=one)
    assert one.equal(truths[1])
    qccl.all_reduce(mine, out=one)
    assert one.equal(sum(truths))
    qccl.all_reduce(mine)
    assert_close(values_of(mine), one, rtol=0.07, atol=1e-4)


@on_ranks(2)
def test_the_rows_of_a_packed_vector_are_its_codes(rank, size):
    pairs = torch.arange(8, dtype=torch.uint8) + 16 * rank
    mine, _ = qccl.dispatch(qccl.Quantized(pairs, torch.tensor(1.0), packed=torch.uint4), [8, 8])
    assert mine.data.tolist() == [16 * r + 4 * rank + i for r in range(size) for i in range(4)]


@on_ranks(2)
def test_torchaos_tensors_are_dequantized_on_arrival(rank, size):
    from torchao.prototype.mx_formats.mx_tensor import MXTensor  # noqa: PLC0415
    from torchao.quantization import Float8Tensor, PerTensor  # noqa: PLC0415

    all = [MXTensor.to_mx(sample(r, (4, 64)), torch.float4_e2m1fn_x2) for r in range(size)]
    truth = torch.stack([each.dequantize(torch.float32) for each in all])
    gathered, part = torch.empty(size, 4, 64), torch.empty(2, 64)
    qccl.all_gather(list(gathered), all[rank])
    assert gathered.equal(truth)
    qccl.reduce_scatter_tensor(part, all[rank])
    assert part.equal(truth.sum(0).chunk(size)[rank])
    mine, _ = qccl.dispatch(all[rank])
    assert qccl.dequantize(mine).equal(truth.chunk(size, 1)[rank].flatten(0, 1))

    # Swizzled scales are read into a copy, which must wait for the calls that write them.
    mine, first = (
        MXTensor.to_mx(sample(r, (128, 128)) * 9**r, torch.float8_e4m3fn, is_swizzled_scales=True)
        for r in (rank, 0)
    )
    gathered = torch.empty(size, 128, 128)
    time.sleep(0.1 * (rank == 0))
    qccl.broadcast(mine, 0, async_op=True)
    qccl.all_gather(list(gathered), mine)
    assert gathered[1].equal(first.dequantize(torch.float32))

    all = [Float8Tensor.from_hp(sample(r, (4, 64)), granularity=PerTensor()) for r in range(size)]
    qccl.reduce_scatter_tensor(part, all[rank])
    assert part.equal(sum(each.dequantize() for each in all).chunk(size)[rank])


@on_ranks(2)
def test_faults_are_named_on_all_ranks(rank, size):
    tokens, output = fp8(rank, 16), fp8(9, 16)
    qint8 = torch.quantize_per_tensor(torch.ones(4, 4), 0.1, 0, torch.qint8)
    wider = dataclasses.replace(tokens, scale=tokens.scale.double())
    deep = qccl.quantize(torch.ones(1, 3, 3, 3, 3), "fp8", block=(1, 2, 2, 2, 2))
    for call, message in [
        (lambda: qccl.dispatch(deep, [1, 0], dtype=torch.float32), "more than 4 axes"),
        (lambda: qccl.dispatch(fp8(0, 16, (8, 128)), [5, 11] if rank else None), "inside a block"),
        (lambda: qccl.dispatch(tokens, [8, 8 + rank]), "on rank 1, send_counts adds up"),
        (lambda: qccl.dispatch(tokens, [17, -1] if rank else None), "negative"),
        (lambda: qccl.dispatch([tokens, torch.ones(16 + rank)]), "has 17 rows"),
        (lambda: qccl.dispatch(wider if rank else tokens), "shape or scheme"),
        (lambda: qccl.dispatch(tokens, dtype=torch.half if rank else None), "output dtype"),
        (lambda: qccl.dispatch(nvfp4(0, 4, 1.0 + rank)), "all rows share"),
        (lambda: qccl.dispatch(Wrapped(c=qint8) if rank else tokens), "layout of a Wrapped"),
        (lambda: qccl.dispatch(qint8), "pass a qccl.Quantized"),
        (lambda: qccl.dispatch(torch.ones(4, 2, requires_grad=True)), "gradients do not flow"),
        (lambda: qccl.all_to_all_single(output, tokens, [8, 8], [8 - rank, 8 + rank]), "rows"),
    ]:
        with pytest.raises(qccl.ArgumentError, match=message):
            call()
    assert values_of(output).equal(values_of(fp8(9, 16)))
