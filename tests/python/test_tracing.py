"""What `stats`, the profiler and the flight recorder show of qccl's calls."""

import pickle
import time

import pytest
import torch
import torch.distributed as dist
from ranks import Ranks, gloo, on_ranks, sample
from test_ddp import backward, perceptron
from test_gpu import train_save_and_exit
from torch._C import _distributed_c10d as c10d
from torch.nn.parallel import DistributedDataParallel

import qccl

GRADIENT_BYTES = sum(p.nbytes for p in perceptron().parameters())
has_recorder = pytest.mark.skipif(
    torch.__version__ < "2.16", reason="the flight recorder takes other backends since 2.16"
)


@on_ranks(2)
def test_stats_have_the_time_of_each_kind_of_call(rank, size):
    group, x = dist.new_group(), torch.ones(1 << 16)
    start = time.perf_counter()
    dist.barrier(group)
    time.sleep(0.5 * rank)
    qccl.all_reduce(x, group=group, format="int8")
    seconds = qccl.stats(group)["int8"]["seconds"]
    assert (0.05 if rank == 0 else 0) < seconds < time.perf_counter() - start - 0.5 * rank
    qccl.reset_stats(group)
    assert qccl.stats(group) == {}
    (dist.send, dist.recv)[rank](torch.ones(5), 1 - rank, group)
    assert 0 < qccl.stats(group)["exact"]["seconds"] < time.perf_counter() - start


def make_calls(rank):
    model = DistributedDataParallel(perceptron(), process_group=gloo())
    qccl.compress(model, "int8", error_feedback=True)
    backward(model, sample(rank, (8, 64)))
    qccl.all_gather_into_tensor(torch.empty(2, 9000), torch.ones(1, 9000), format="int4:64")
    dist.all_reduce(torch.ones(3, dtype=torch.int64), async_op=True).wait()
    (qccl.send, qccl.recv)[rank](torch.ones(9000), 1 - rank, format="int8")


@on_ranks(2)
def test_a_profile_has_formats_and_bytes(rank, size):
    with torch.autograd.profiler.profile() as profile:
        make_calls(rank)
    assert [event.name for event in profile.function_events if "qccl:" in event.name] == [
        f"qccl:all_reduce (int8, {GRADIENT_BYTES} bytes)",
        "qccl:all_gather (int4:64, 72000 bytes)",
        "qccl:all_reduce (exact, 24 bytes)",
        f"qccl:{('send', 'recv')[rank]} (int8, 36000 bytes)",
    ]


def recorded():
    return pickle.loads(c10d._dump_fr_trace(backend="qccl"))


@has_recorder
@on_ranks(2)
def test_the_flight_recorder_has_each_call_once(rank, size):
    c10d._reset_fr_trace("qccl")
    make_calls(rank)
    dump, beside = recorded(), f"{gloo().group_name}:qccl:int8"
    assert [
        (e["profiling_name"], e["process_group"][0], e["input_sizes"] or e["output_sizes"])
        for e in dump["entries"]
    ] == [
        ("qccl:all_reduce", beside, [[GRADIENT_BYTES // 4]]),
        ("qccl:_all_gather_base", "0:int4:64", [[1, 9000]]),
        ("qccl:all_reduce", "0", [[3]]),
        (("qccl:send 0->1", "qccl:recv 1<-0")[rank], "0:int8", [[9000]]),
    ]
    assert {entry["state"] for entry in dump["entries"]} == {"completed"}
    assert dump["pg_config"][beside]["ranks"] == "[0, 1]"


@has_recorder
@on_ranks(2)
def test_the_flight_recorder_shows_a_call_that_waits_for_a_peer(rank, size):
    gloo()
    if rank == 1:
        dist.barrier(gloo())
    work = qccl.all_reduce(torch.ones(1 << 16), async_op=True, format="int8")
    if rank == 0:
        assert recorded()["entries"][-1]["state"] == "scheduled"
        dist.barrier(gloo())
    work.wait()
    assert recorded()["entries"][-1]["state"] == "completed"


@has_recorder
def test_a_failed_gpu_call_leaves_its_trace(tmp_path):
    with Ranks(2, TORCH_FR_DUMP_TEMP_FILE=str(tmp_path / "trace")) as ranks:
        ranks.start(train_save_and_exit, route="stand-in", fault="format", directory=tmp_path)
        ranks.processes[0].join(60)
    entries = pickle.loads((tmp_path / "trace0").read_bytes())["entries"]
    last = [entry for entry in entries if entry["profiling_name"] == "qccl:all_reduce"][-1]
    assert last["state"] == "scheduled"
