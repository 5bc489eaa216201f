"""`compress` on FullyShardedDataParallel, whose shards cut through the gradients."""

import random

import pytest
import torch
from ranks import gloo, on_ranks, relative_error, sample
from torch import nn
from torch.distributed.algorithms._comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision, ShardingStrategy
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

import qccl
from qccl._flat import PADDING, Piece, cut


def uneven():
    """No size is a multiple of the number of ranks."""
    torch.manual_seed(0)
    inner = nn.Sequential(nn.Linear(67, 301), nn.GELU(), nn.Linear(301, 131))
    return nn.Sequential(inner, nn.GELU(), nn.Linear(131, 127))


def wrapped(**options):
    policy, cpu = ModuleWrapPolicy([nn.Sequential]), torch.device("cpu")
    return FullyShardedDataParallel(uneven(), auto_wrap_policy=policy, device_id=cpu, **options)


def inputs(rank):
    """One feature is so large that a block with it would lose all the others."""
    x = sample(rank, (16, 67))
    x[:, 5] *= 3000
    return x / 100


def errors_of(model, rank, size):
    """Of each parameter's step, without the column of that feature."""
    model(inputs(rank)).float().square().mean().backward()
    plain = uneven()
    plain(torch.cat([inputs(r) for r in range(size)])).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=2.0**20).step()
    with FullyShardedDataParallel.summon_full_params(model):
        after = {name: p.detach().clone() for name, p in model.named_parameters()}
    return {
        name: relative_error(((p - after[name]) / 2.0**20)[..., 6:].detach(), p.grad[..., 6:])
        for name, p in plain.named_parameters()
    }


CASES = {
    # The arguments, the format, and the most of the gradients' bytes that a rank may send.
    "by all_reduce": ({}, "int4", 0.27),
    "by rows": ({"use_orig_params": True}, "fp16", 0.59),
    "no shards": ({"sharding_strategy": ShardingStrategy.NO_SHARD}, "int8", 0.46),
    "hybrid": ({"sharding_strategy": ShardingStrategy.HYBRID_SHARD}, "int8", 0.44),
}
BOUNDS = {"int4": 0.3, "int8": 0.03, "fp16": 0.002}


@pytest.mark.parametrize("case", CASES)
@on_ranks(4)
def test_gradients_are_equalized_and_smaller(rank, size, case):
    options, format, share = CASES[case]
    if case == "hybrid":
        names, on_gloo = ("replicate", "shard"), {0: "gloo", 1: "gloo"}
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=names, backend_override=on_gloo)
        model = wrapped(device_mesh=mesh, **options)
    else:
        model = wrapped(process_group=gloo(), **options)
    qccl.compress(model, format)
    qccl.reset_stats()
    errors = errors_of(model, rank, size)
    for name, error in errors.items():
        assert 1e-5 < error < BOUNDS[format] if "weight" in name else error < 1e-5, name
    sent = sum(each["wire_bytes"] + each["saved_bytes"] for each in qccl.stats().values())
    assert 0 < sent < share * sum(p.nbytes for p in uneven().parameters())


@pytest.mark.parametrize("originals", [False, True])
@on_ranks(3)
def test_parameters_keep_their_names(rank, size, originals):
    model = wrapped(use_orig_params=originals)
    compression = qccl.compress(model, "int4", formats={"2": "exact"})
    with compression.measure() as measured:
        errors = errors_of(model, rank, size)
    assert measured.keys() == errors.keys()
    assert errors["2.weight"] < 1e-5 and measured["2.weight"].relative_error < 1e-5
    assert measured["0.2.weight"].relative_error == pytest.approx(errors["0.2.weight"], rel=0.2)


@on_ranks(2)
def test_compress_says_where_it_cannot_apply(rank, size):
    with pytest.warns(UserWarning, match="FSDP1's layout would cost all that it saves"):
        qccl.compress(wrapped(mixed_precision=MixedPrecision(torch.bfloat16)), "int8")
    with pytest.raises(ValueError, match="FSDP2 only"):
        qccl.compress(wrapped(), parameter_format="int8")
    model = wrapped()
    model.register_comm_hook(None, default_hooks.reduce_scatter_hook)
    with pytest.raises(ValueError, match="has one already"):
        qccl.compress(model)


def test_a_cut_keeps_each_value_with_its_parameter_and_its_column():
    draw = random.Random(0)
    for _ in range(300):
        placed, owners = [], []
        for key in range(1, 5):
            owners += [(PADDING, 0)] * draw.randrange(3)
            whole = Piece(key, tuple(draw.randint(1, 4) for _ in range(draw.randrange(4))))
            placed.append((len(owners), whole))
            owners += [(key, index) for index in range(whole.numel)]
        start, stop = sorted(draw.choices(range(len(owners) + 1), k=2))
        for piece in cut(placed, start, stop):
            assert {key for key, _ in owners[start : start + piece.numel]} == {piece.key}
            if len(piece.shape) > 1:
                assert piece.shape[1:] == placed[piece.key - 1][1].shape[1:]
                assert owners[start][1] % (piece.numel // piece.shape[0]) == 0
            start += piece.numel
        assert start == stop
