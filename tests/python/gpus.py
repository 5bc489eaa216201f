"""Groups for the tests of GPU calls, on one of three routes.

"nccl" and "host" are those of `qccl.Options`, and need a GPU. On "stand-in" the CPU takes the GPU's
place and stock Gloo takes ProcessGroupNCCL's, so the same code runs but for streams and events.
"""

import contextlib
import functools
from dataclasses import dataclass, field
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist

import qccl

needs_gpu = pytest.mark.skipif(torch.cuda.device_count() == 0, reason="there is no GPU")
NCCL = pytest.param("nccl", marks=needs_gpu)
HOST = pytest.param("host", marks=needs_gpu)
# NCCL lets ranks share a GPU if it takes them for separate hosts.
SEPARATE_HOSTS = {"NCCL_HOSTID": "{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}


@dataclass
class Rig:
    device: torch.device
    group: dist.ProcessGroup = None
    # The backend of PyTorch's that the group has made, if it has.
    stock: list = field(default_factory=list)

    def stock_calls(self):
        return sum(backend._get_sequence_number_for_group() for backend in self.stock)


def device_of(route):
    if route == "stand-in":
        return torch.device("cpu")
    torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
    return torch.device("cuda", torch.cuda.current_device())


def gloo_that_connects_on_use(group, device):
    options = dist.ProcessGroupGloo._Options()
    options._devices = [dist.ProcessGroupGloo.create_device(interface="lo", lazy_init=True)]
    return dist.ProcessGroupGloo(group.store, group.rank, len(group.global_ranks), options)


def new_rig(route, **arguments):
    rig, connect = Rig(device_of(route)), qccl._backend.connect

    def spy(group, options, make_stock, device):
        def make(*place):
            rig.stock.append((make_stock if route == "nccl" else gloo_that_connects_on_use)(*place))
            return rig.stock[-1]

        return connect(group, options, make_stock and make, rig.device)

    options = qccl.Options(gpu="host" if route == "host" else "nccl")
    with patch.object(qccl._backend, "connect", spy):
        rig.group = dist.new_group(pg_options=options, **arguments)
    return rig


shared_rig = functools.cache(new_rig)


@functools.cache
def oracle(device):
    """A group of PyTorch's own."""
    return dist.new_group(backend="nccl" if device.type == "cuda" else "gloo")


def delay(device, milliseconds=10):
    """Keeps the current stream busy, so that work which fails to wait for it runs too early."""
    if device.type == "cuda":
        torch.cuda._sleep(2_000_000 * milliseconds)


def another_stream(device):
    if device.type == "cpu":
        return contextlib.nullcontext()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    return torch.cuda.stream(stream)
