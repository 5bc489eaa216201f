"""The backend on CUDA tensors, against stock NCCL, most telling tests first. Ranks share a GPU if
there are too few. A machine with none runs what it can on the route "stand-in": see gpus.py."""

import os
import signal
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from gpus import (
    HOST,
    NCCL,
    SEPARATE_HOSTS,
    another_stream,
    delay,
    needs_gpu,
    new_rig,
    oracle,
    shared_rig,
)
from ranks import Ranks, assert_same_everywhere, relative_error, sample
from test_ddp import ERRORS, backward, perceptron
from test_quantized import assert_identical, quantized
from torch.distributed import ReduceOp
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import qccl

LARGE = 1 << 20
FORMATS = ("exact", "int8")


@pytest.fixture(scope="module")
def ranks():
    with Ranks(2, **SEPARATE_HOSTS) as started:
        yield started


def pass_round(x, group):
    """What the previous rank has for `x`, by a batch in which every rank sends first."""
    rank, size, received = group.rank(), group.size(), torch.empty_like(x)
    send = dist.P2POp(dist.isend, x, (rank + 1) % size, group)
    receive = dist.P2POp(dist.irecv, received, (rank - 1) % size, group)
    for work in dist.batch_isend_irecv([send, receive]):
        work.wait()
    return received


def exact_calls_match(rank, size, route):
    rig, results = shared_rig(route), []
    for group in (rig.group, oracle(rig.device)):
        delay(rig.device)
        x = sample(rank, (size, 50_000), torch.int32).to(rig.device)
        total, part, swapped, gathered = x.clone(), x[:1].clone(), x.clone(), x.clone()
        dist.all_reduce(total, group=group)
        dist.reduce_scatter_tensor(part, x, ReduceOp.MAX, group, async_op=True).wait()
        dist.all_gather(list(gathered), x[0], group)
        dist.all_to_all_single(swapped, x, group=group)
        passed = pass_round(x, group)
        dist.broadcast(x, 1, group)
        results.append([each.cpu() for each in (total, part, gathered, swapped, passed, x)])
    assert_close(*results, rtol=0, atol=0)
    assert bool(rig.stock) == (route != "host")


def ddp_steps_match(rank, size, route):
    rig = shared_rig(route)
    for format, (most, least) in ERRORS.items():
        ours, theirs = (
            DistributedDataParallel(
                perceptron().to(rig.device), process_group=g, bucket_cap_mb=0.05
            )
            for g in (rig.group, oracle(rig.device))
        )
        qccl.compress(ours, format, error_feedback=format == "int4")
        for step in range(5):
            delay(rig.device)
            x = sample(10 * step + rank, (8, 64)).to(rig.device)
            gradients = backward(ours, x).cpu()
            assert least < relative_error(gradients, backward(theirs, x).cpu()) < most
            assert_same_everywhere(gradients)


def fsdp_steps_match(rank, size, route):
    rig = shared_rig(route)

    def sharded(group):
        model, mesh = perceptron(), DeviceMesh.from_group(group, rig.device.type)
        for module in (model[0], model[2], model):
            fully_shard(module, mesh=mesh)
        return model

    def gradients(model, x):
        model.zero_grad()
        delay(rig.device)
        model(x).square().mean().backward()
        return torch.cat([p.grad.to_local().flatten() for p in model.parameters()]).cpu()

    for format, (most, least) in ERRORS.items():
        ours, theirs = sharded(rig.group), sharded(oracle(rig.device))
        qccl.compress(ours, format)
        for step in range(3):
            x = sample(10 * step + rank, (8, 64)).to(rig.device)
            assert least < relative_error(gradients(ours, x), gradients(theirs, x)) < most


def an_input_may_change_once_it_has_been_waited_for(rank, size, route):
    """Rank 0 is late, and rank 1's calls have no output for a wait to be ordered by."""
    rig = shared_rig(route)
    for call in ("send", "gather", "future of gather") * 2:
        x = torch.full((8 * LARGE,), float(rank), device=rig.device)
        outputs = [x.clone() for _ in range(size)] if rank == 0 else None
        if rank == 0:
            delay(rig.device, 100)
        if call == "send":
            dist.send(x, 0, rig.group) if rank else dist.recv(outputs[1], 1, rig.group)
        else:
            work = dist.gather(x, outputs, 0, rig.group, async_op=True)
            (work if call == "gather" else work.get_future()).wait()
        x.add_(1)
        assert rank == 1 or (outputs[1] == 1).all(), call


def freed_inputs_are_not_reused_too_early(rank, size, route):
    rig = shared_rig(route)
    with another_stream(rig.device):
        for step, format in enumerate(3 * FORMATS, 1):
            output = torch.empty(size, LARGE, device=rig.device)
            delay(rig.device)
            mine = torch.full((1, LARGE), float(step * (rank + 1)), device=rig.device)
            work = qccl.all_gather_into_tensor(output, mine, rig.group, True, format=format)
            future = dist.Work.get_future(work)  # This one does not keep the work.
            del mine, work
            for _ in range(4):  # The caching allocator would hand out the input's memory first.
                torch.full((LARGE,), -1.0, device=rig.device)
            with another_stream(rig.device):
                means = future.wait()[0].mean(1).tolist()
            assert means == pytest.approx([step * (r + 1) for r in range(size)], rel=0.01)


def strided_tensors_arrive(rank, size, route):
    rig = shared_rig(route)
    matrices = [sample(r, (1000, 4), torch.int32) for r in range(size)]
    x, expected = matrices[rank].clone().to(rig.device), matrices[rank].clone()
    delay(rig.device)
    dist.all_reduce(x[:, 0], group=rig.group, async_op=True).wait()
    dist.broadcast(x[:, 1], 1, rig.group)
    dist.recv(x[:, 2], 0, rig.group) if rank else dist.send(x[:, 2], 1, rig.group)
    expected[:, 0] = sum(matrices)[:, 0]
    expected[:, 1], expected[:, 2] = matrices[1][:, 1], matrices[0][:, 2]
    assert_close(x.cpu(), expected)


def qint8_arrives_bit_for_bit(rank, size, route):
    rig = shared_rig(route)
    for axis in (None, 1):
        mine = quantized(rank, axis=axis).to(rig.device)
        outputs = [mine.clone() for _ in range(size)]
        dist.all_gather(outputs, mine, rig.group)
        dist.recv(mine, 0, rig.group) if rank else dist.send(mine, 1, rig.group)
        for source, output in [*enumerate(outputs), (0, mine)]:
            assert output.device == rig.device
            assert_identical(output.cpu(), quantized(source, axis=axis))


@pytest.mark.parametrize(
    "case",
    [
        exact_calls_match,
        ddp_steps_match,
        fsdp_steps_match,
        an_input_may_change_once_it_has_been_waited_for,
        freed_inputs_are_not_reused_too_early,
        strided_tensors_arrive,
        qint8_arrives_bit_for_bit,
    ],
)
@pytest.mark.parametrize("route", [NCCL, HOST, "stand-in"])
def test_against_stock(ranks, route, case):
    ranks.run(case, route=route)


def is_completed_asks_the_gpu(rank, size, rig, format):
    x = torch.ones(LARGE, device=rig.device)
    delay(rig.device, 500)
    work = qccl.all_reduce(x, group=rig.group, async_op=True, format=format)
    assert work.get_future().done() and work.wait() and not work.is_completed()
    work.wait(timedelta(seconds=60))
    assert work.is_completed() and x.mean().item() == pytest.approx(size, rel=0.01)


def memory_is_reused_while_the_host_runs_ahead(rank, size, rig, format):
    def step():
        output = torch.empty(size, 4 * LARGE, device=rig.device)
        mine = torch.ones(1, 4 * LARGE, device=rig.device)
        qccl.all_gather_into_tensor(output, mine, rig.group, True, format=format).wait()

    step()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    delay(rig.device, 500)
    for _ in range(12):
        step()
    assert torch.cuda.memory_reserved() - before <= 2 * (size + 1) * 16 * LARGE


def a_graph_replays(rank, size, rig, format):
    x, graph = torch.ones(LARGE, device=rig.device), torch.cuda.CUDAGraph()
    with another_stream(rig.device):
        delay(rig.device, 1000)
        pending = qccl.all_reduce(x.clone(), group=rig.group, async_op=True, format=format)
    with another_stream(rig.device):
        graph.capture_begin()  # torch.cuda.graph would wait for the pending call.
        qccl.all_reduce(x, group=rig.group, format=format)
        time.sleep(0.3)  # The watchdogs ask about that call meanwhile.
        graph.capture_end()
    pending.wait()
    for value in (1, 2):
        x.fill_(value)
        graph.replay()
        assert x.mean().item() == pytest.approx(value * size, rel=0.01)


def on_warm_nccl(rank, size, case):
    rig = shared_rig("nccl")
    for format in FORMATS:
        qccl.all_reduce(torch.ones(LARGE, device=rig.device), group=rig.group, format=format)
        dist.barrier(rig.group)
        globals()[case](rank, size, rig, format)


@needs_gpu
@pytest.mark.parametrize(
    "case",
    ["is_completed_asks_the_gpu", "memory_is_reused_while_the_host_runs_ahead", "a_graph_replays"],
)
def test_works_behave_as_on_stock(ranks, case):
    ranks.run(on_warm_nccl, case=case)


# What rank 1 does wrong in a call that has worked once, and what rank 0 must say of it.
FAULTS = {
    "op": "op: rank 0 has SUM, rank 1 has MAX",
    "format": "format: rank 0 has exact, rank 1 has int8",
    "death": "rank 1",
}


def train_save_and_exit(rank, size, route, fault, directory, barrier="own"):
    os.dup2(os.open(directory / f"stderr{rank}", os.O_WRONLY | os.O_CREAT), 2)
    rig = new_rig(route)
    x = torch.ones(LARGE, dtype=torch.int32 if fault == "op" else None, device=rig.device)
    for format in FORMATS:
        qccl.all_reduce(x, group=rig.group, format=format)
    dist.barrier(rig.group)
    dist.barrier()
    if rank == 1 and fault == "death":
        # Its call is checked, so only the watch on the host link can notice.
        delay(rig.device, 5000)
        qccl.all_reduce(x, group=rig.group, async_op=True)
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
    op = ReduceOp.MAX if rank == 1 and fault == "op" else ReduceOp.SUM
    format = "int8" if rank == 1 and fault == "format" else "exact"
    qccl.all_reduce(x, op, rig.group, async_op=True, format=format).wait()
    dist.barrier(rig.group if barrier == "own" else None)
    (directory / "checkpoint").touch()


@pytest.mark.parametrize(
    ("route", "fault", "barrier"),
    [
        pytest.param("nccl", "op", "another group's", marks=needs_gpu),
        pytest.param("nccl", "format", "own", marks=needs_gpu),
        pytest.param("nccl", "death", "own", marks=needs_gpu),
        ("stand-in", "op", "another group's"),
        ("stand-in", "op", "own"),
        ("stand-in", "format", "own"),
    ],
)
def test_a_failure_ends_the_process_before_its_next_barrier(tmp_path, route, fault, barrier):
    with Ranks(2, **SEPARATE_HOSTS) as ranks:
        arguments = {"route": route, "fault": fault, "barrier": barrier, "directory": tmp_path}
        ranks.start(train_save_and_exit, **arguments)
        ranks.processes[0].join(60)
        assert ranks.processes[0].exitcode == -signal.SIGABRT
    assert FAULTS[fault] in (tmp_path / "stderr0").read_text()
    assert not (tmp_path / "checkpoint").exists()


@pytest.mark.parametrize("route", [NCCL, "stand-in"])
def test_a_failure_may_be_raised_instead(tmp_path, route):
    with Ranks(2, TORCH_NCCL_ASYNC_ERROR_HANDLING="2", **SEPARATE_HOSTS) as ranks:
        ranks.start(train_save_and_exit, route=route, fault="op", directory=tmp_path)
        for rank in range(2):
            with pytest.raises(AssertionError, match=f"(?s)Traceback.*{FAULTS['op']}"):
                ranks.results([rank])
    assert not (tmp_path / "checkpoint").exists()


def bind_a_device_and_make_groups(rank, size, store):
    dist.destroy_process_group()
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("qccl", f"file://{store}", rank=rank, world_size=size, device_id=device)
    dist.barrier()
    x = torch.full((8 * LARGE,), float(rank), device=device)
    assert (pass_round(x, dist.group.WORLD) == (rank - 1) % size).all()
    mesh = init_device_mesh("cuda", (1, size))
    for group in (dist.new_group(backend="nccl"), mesh.get_group(1)):
        x = torch.ones(1, device=device)
        dist.all_reduce(x, group=group)
        assert x.item() == size
    dist.destroy_process_group()


@needs_gpu
def test_a_bound_device_and_a_batch_on_one_hardware_queue(tmp_path):
    with Ranks(2, CUDA_DEVICE_MAX_CONNECTIONS="1", **SEPARATE_HOSTS) as ranks:
        ranks.run(bind_a_device_and_make_groups, store=tmp_path / "store")


graphs = []


def leave_a_call_unwaited(rank, size, route):
    rig = new_rig(route)
    x = torch.ones(LARGE, device=rig.device)
    dist.all_reduce(x, group=rig.group)
    if route == "nccl":
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[0]):
            dist.all_reduce(x, group=rig.group)
    time.sleep(2 * rank)
    dist.all_reduce(x, group=rig.group, async_op=True)


@pytest.mark.parametrize("route", [NCCL, "stand-in"])
def test_ranks_may_exit_at_different_times_with_a_graph_alive(route):
    with Ranks(2, **SEPARATE_HOSTS) as ranks:
        ranks.start(leave_a_call_unwaited, route=route)
        ranks.start_exit()
        ranks.results()
        for process in ranks.processes:
            process.join(30)
        assert [process.exitcode for process in ranks.processes] == [0, 0]


@needs_gpu
@pytest.mark.parametrize("scheme", ["mxfp8", "mxfp4", "nvfp4", "fp8", "int4"])
def test_quantized_tensors_have_the_same_bits_on_a_gpu(scheme):
    values = sample(1, (300, 200)).bfloat16()
    block = (128, 128) if scheme in ("fp8", "int4") else 0
    host, gpu = (qccl.quantize(x, scheme, block=block) for x in (values, values.cuda()))
    buffer = qccl.pack([gpu])
    assert torch.equal(buffer.cpu(), qccl.pack([host]))
    assert torch.equal(qccl.dequantize(qccl.unpack(buffer)[0]).cpu(), qccl.dequantize(host))
