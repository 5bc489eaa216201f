"""Parts of PyTorch that assume something of a backend or a group."""

import pytest
import torch
import torch.distributed as dist
from ranks import Ranks, assert_same_everywhere, on_ranks, sample
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial
from torch.nn.parallel import DistributedDataParallel

import qccl


def int8_group():
    return dist.new_group(pg_options=qccl.Options(format="int8"))


@on_ranks(2)
def test_ddp_copies_weights_exactly_on_a_group_with_a_format(rank, size):
    group, layer = int8_group(), torch.nn.Linear(256, 256)
    weights = layer.weight.detach().clone()
    model = DistributedDataParallel(layer, process_group=group)
    assert rank > 0 or torch.equal(layer.weight, weights)
    assert_same_everywhere(layer.weight)
    model(torch.ones(256)).sum().backward()
    assert qccl.stats(group)["int8"]["calls"] > qccl.stats(group)["int8"]["exact_calls"]


def use_two_meshes(rank, size, order):
    groups = {"int8": int8_group(), "exact": dist.new_group()}
    terms = [sample(r, (1 << 15,)) for r in range(size)]
    for format in order:
        mesh = DeviceMesh.from_group(groups[format], "cpu")
        total = (2 * DTensor.from_local(terms[rank], mesh, [Partial()])).full_tensor()
        assert torch.equal(total, 2 * sum(terms)) == (format == "exact"), format


@pytest.mark.parametrize("order", [("int8", "exact"), ("exact", "int8")])
def test_meshes_over_the_same_ranks_keep_their_formats(order):
    with Ranks(2) as ranks:  # DTensor's caches last as long as the process.
        ranks.run(use_two_meshes, order=order)


def gather_shards(rank, size, backend):
    spec = ChunkShardingSpec(0, [f"rank:{r}/cpu" for r in range(size)])
    shards = sharded_tensor.empty(spec, 4, process_group=dist.new_group(backend=backend))
    shards.local_tensor().fill_(rank)
    whole = torch.empty(4) if rank == 0 else None
    shards.gather(0, whole)
    assert rank > 0 or whole.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("backend", ["qccl", "gloo"])
def test_sharded_tensors_gather_without_a_gpu(backend):
    with Ranks(2, CUDA_VISIBLE_DEVICES="") as ranks:
        ranks.run(gather_shards, backend=backend)


def test_a_format_must_be_a_name():
    with pytest.raises(
        TypeError, match='format is torch.int8, but must be the name of one, such as "int8"'
    ):
        qccl.Options(format=torch.int8)
