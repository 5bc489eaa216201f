"""`compress` on a job that stays on Gloo, and qccl groups that PyTorch's tables do not know."""

import copy
import importlib
import pickle
import threading
import time
from datetime import timedelta
from functools import partial

import pytest
import torch
import torch.distributed as dist
from ranks import Ranks, assert_same_everywhere, gloo, on_ranks, relative_error, sample
from test_ddp import ERRORS, backward, perceptron
from torch.distributed._composable import replicate
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp._fully_shard import _fsdp_common
from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

import qccl

MOST, LEAST = ERRORS["int8"]


def assert_compressed_mean(gradients, ranks):
    truth = backward(perceptron(), torch.cat([sample(r, (8, 64)) for r in ranks]))
    assert LEAST < relative_error(gradients, truth) < MOST


def replicated(group):
    return DistributedDataParallel(perceptron(), process_group=group)


@pytest.mark.parametrize("wrap", [DistributedDataParallel, replicate])
@on_ranks(3)
def test_replicas_on_gloo(rank, size, wrap):
    model = wrap(perceptron(), process_group=gloo())
    compression = qccl.compress(model, "int8", formats={"2.bias": "exact"}, error_feedback=True)
    qccl.reset_stats()
    with compression.measure() as errors:
        gradients = backward(model, sample(rank, (8, 64)))
    assert_compressed_mean(gradients, range(size))
    assert_same_everywhere(gradients)
    assert errors["0.bias"].relative_error < 1e-6 < errors["0.weight"].relative_error
    assert qccl.stats(gloo())["int8"] == qccl.stats()["int8"]
    compression.load_state_dict(compression.state_dict())


@on_ranks(4)
def test_only_the_members_of_a_group_take_part(rank, size):
    group = dist.new_group([1, 3], backend="gloo")
    if rank in (1, 3):
        model = replicated(group)
        known = len(dist.distributed_c10d._world.pg_names), dist.get_pg_count()
        qccl.compress(model)
        assert_compressed_mean(backward(model, sample(rank, (8, 64))), (1, 3))
        # PyTorch names later groups by these.
        assert (len(dist.distributed_c10d._world.pg_names), dist.get_pg_count()) == known


@pytest.mark.parametrize(("shape", "reshard"), [((4,), True), ((4,), 2), ((2, 2), True)])
@on_ranks(4)
def test_fully_shard_on_gloo(rank, size, shape, reshard):
    names = ("replicate", "shard")[-len(shape) :]
    on_gloo = dict.fromkeys(names, "gloo")
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=names, backend_override=on_gloo)
    model = perceptron()
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh, reshard_after_forward=reshard)
    compression = qccl.compress(model)
    with compression.measure() as errors:
        model(sample(rank, (8, 64))).square().mean().backward()
    whole = torch.cat([p.grad.full_tensor().flatten() for p in model.parameters()])
    assert_compressed_mean(whole, range(size))
    assert LEAST < errors["0.weight"].relative_error < 2 * MOST
    for name in names:
        assert qccl.stats(mesh.get_group(name))["int8"]["calls"] == 2


@pytest.mark.skipif(not hasattr(_fsdp_common, "ShardPlacementResult"), reason="PyTorch is too old")
@on_ranks(2)
def test_one_module_may_have_parameters_on_several_meshes(rank, size):
    first, second = (init_device_mesh("cpu", (2,), backend_override={0: "gloo"}) for _ in range(2))
    model = perceptron()
    other = _fsdp_common.ShardPlacementResult(Shard(0), _fsdp_common.FSDPMeshInfo(second, 0))
    apart = model[2].weight
    fully_shard(model, mesh=first, shard_placement_fn=lambda p: other if p is apart else None)
    qccl.compress(model)
    model(sample(rank, (8, 64))).square().mean().backward()
    whole = torch.cat([p.grad.full_tensor().flatten() for p in model.parameters()])
    assert_compressed_mean(whole, range(size))
    assert [qccl.stats(mesh.get_group())["int8"]["calls"] for mesh in (first, second)] == [1, 1]


@pytest.mark.parametrize("wrapper", ["ddp", "replicate", "fsdp2", "fsdp1"])
@on_ranks(2)
def test_a_model_may_be_compiled_before_it_is_wrapped(rank, size, wrapper):
    wrap = {
        "ddp": DistributedDataParallel,
        "replicate": replicate,
        "fsdp2": partial(fully_shard, mesh=init_device_mesh("cpu", (size,))),
        "fsdp1": partial(
            FullyShardedDataParallel, device_id=torch.device("cpu"), use_orig_params=True
        ),
    }[wrapper]
    model = wrap(torch.compile(perceptron(), backend="eager"))
    with qccl.compress(model, formats={"2.bias": "exact"}).measure() as errors:
        with torch.compiler.set_stance("force_eager"):  # Only the wrappers matter here.
            model(sample(rank, (8, 64))).square().mean().backward()
    assert errors["2.bias"].relative_error < 1e-6 < errors["0.weight"].relative_error < MOST


@on_ranks(2)
def test_a_custom_reduce_scatter_is_not_replaced(rank, size):
    class Clipping:
        pass

    model = fully_shard(perceptron(), mesh=init_device_mesh("cpu", (size,)))
    model.set_custom_reduce_scatter(Clipping())
    with pytest.raises(ValueError, match="has one already: Clipping"):
        qccl.compress(model)


@on_ranks(2)
def test_a_backend_that_it_cannot_stand_beside_is_named(rank, size):
    importlib.import_module("torch.testing._internal.distributed.fake_pg")
    model = DistributedDataParallel(
        perceptron(), process_group=dist.new_group(backend="fake"), init_sync=False
    )
    with pytest.raises(ValueError, match="Gloo, NCCL or qccl, not of fake"):
        qccl.compress(model)


@on_ranks(2)
def test_the_gradients_follow_ddp_to_another_gloo_group(rank, size):
    model, other = replicated(gloo()), dist.new_group(backend="gloo")
    compression = qccl.compress(model, error_feedback=True)
    backward(model, sample(rank, (8, 64)))
    model._update_process_group(other)
    if rank == 0:  # Saving is no collective, even now.
        assert not compression.state_dict()["replicas"][""]["residuals"]
    dist.barrier()
    assert_compressed_mean(backward(model, sample(rank, (8, 64))), range(size))
    assert qccl.stats(other)["int8"]["calls"] == 1


@on_ranks(2)
def test_the_models_timeout_and_abort_reach_the_gradients(rank, size):
    for fault in ("timed out after 300 ms", "abort"):
        group = dist.new_group(backend="gloo")
        model = replicated(group)
        qccl.compress(model)
        if rank == 0:
            if fault == "abort":
                threading.Timer(0.3, group.abort).start()
            else:
                group._get_backend(torch.device("cpu")).options._timeout = timedelta(seconds=0.3)
            with pytest.raises(RuntimeError, match=fault):
                backward(model, sample(rank, (8, 64)))
        dist.barrier()


@on_ranks(2)
def test_a_rank_that_leaves_out_compress_is_named(rank, size):
    group = dist.new_group(backend="gloo")
    model = replicated(group)
    if rank == 0:
        group._get_backend(torch.device("cpu")).options._timeout = timedelta(seconds=0.1)
        with pytest.raises(
            qccl.TimeoutError, match="rank 1; does every rank .* call qccl.compress"
        ):
            qccl.compress(model)


models = []  # They outlive their jobs, and the last is alive at exit.


def train_in_one_job_after_another(rank, size, directory):
    for job in range(2):
        dist.destroy_process_group()
        assert qccl.stats() == {}
        for model in models:
            with pytest.raises(RuntimeError, match="the group has been destroyed"):
                backward(model, sample(rank, (8, 64)))
        dist.init_process_group("gloo", f"file://{directory}/{job}", rank=rank, world_size=size)
        models.append(replicated(None))
        qccl.compress(models[-1])
        assert_compressed_mean(backward(models[-1], sample(rank, (8, 64))), range(size))


def test_the_group_ends_with_the_job(tmp_path):
    with Ranks(2) as ranks:
        ranks.run(train_in_one_job_after_another, directory=tmp_path)
        ranks.start_exit()
        for process in ranks.processes:
            process.join(60)
            assert process.exitcode == 0


def meet_at_a_store(rank, size, path):
    dist.destroy_process_group()
    store, terms = dist.FileStore(path), [sample(r, (1 << 16,)) for r in range(size)]
    for format in ("int8", "exact"):
        group, x = qccl.process_group(store, rank, size, qccl.Options(format)), terms[rank].clone()
        dist.all_reduce(x, group=group)
        assert torch.equal(x, sum(terms)) == (format == "exact")
        assert relative_error(x, sum(terms)) < MOST
        qccl.broadcast(x, group=group, group_src=1, format="int4")
        assert qccl.stats().keys() >= {format, "int4"}
        if rank == 1:
            time.sleep(0.1)
            group.abort()
        with pytest.raises(qccl.TransportError):
            dist.all_reduce(x, group=group)


def test_a_group_from_a_store_needs_no_job_and_can_be_replaced(tmp_path):
    with Ranks(2) as ranks:
        ranks.run(meet_at_a_store, path=str(tmp_path / "store"))
    with pytest.raises(ValueError, match="rank is 2"):
        qccl.process_group(dist.HashStore(), 2, 2)
    with pytest.raises(TypeError, match="takes qccl.Options"):
        qccl.process_group(dist.HashStore(), 0, 1, "int8")


def sum_on_a_mesh(rank, size, store):
    dist.destroy_process_group()
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
    terms = [sample(r, (1 << 16,)) for r in range(size)]
    options = qccl.Options("int8", timeout=timedelta(seconds=77))
    for override in (options, ("qccl", options)):
        mesh = init_device_mesh("cpu", (size,), backend_override={0: override})
        total = DTensor.from_local(terms[rank], mesh, [Partial()]).full_tensor()
        assert LEAST < relative_error(total, sum(terms)) < MOST
        weights = distribute_tensor(terms[0], mesh, [Shard(0)])
        assert torch.equal(weights.to_local(), terms[0].chunk(size)[rank])


def test_options_reach_a_mesh(tmp_path):
    with Ranks(2) as ranks:
        ranks.run(sum_on_a_mesh, store=tmp_path / "store")


@on_ranks(2)
def test_options_reach_a_split(rank, size):
    """A mesh splits the default group if that has a `device_id`."""
    parent, x = dist.new_group(), sample(rank, (1 << 16,))
    part = parent.split_group([0, 1], opts=qccl.Options("int4"), group_name="options")
    dist.all_reduce(x, group=part)
    assert qccl.stats(part)["int4"]["calls"] == 1
    part.shutdown()


def test_options_are_values():
    options = qccl.Options("int4", timeout=timedelta(seconds=5), lossless=False)
    for twin in (copy.copy(options), copy.deepcopy(options), pickle.loads(pickle.dumps(options))):
        assert (twin, hash(twin), twin._timeout) == (options, hash(options), timedelta(seconds=5))
    with pytest.raises(TypeError, match="timeout is 5"):
        qccl.Options(timeout=5)
