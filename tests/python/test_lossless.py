"""The lossless stage, as PyTorch's calls reach it."""

import pytest
import torch
import torch.distributed as dist
from ranks import gloo, on_ranks, sample
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import qccl


def group_with(**settings):
    return dist.new_group(pg_options=qccl.Options(shared_memory=False, **settings))


def share_saved(group):
    totals = qccl.stats(group)["exact"]
    qccl.reset_stats(group)
    return totals["saved_bytes"] / max(totals["saved_bytes"] + totals["wire_bytes"], 1)


@pytest.mark.parametrize("settings", [{"lossless": True}, {"link_speed": 1e7}])
@on_ranks(2)
def test_tagged_transfers_shrink_though_the_receiver_has_it_off(rank, size, settings):
    group = group_with(**settings | ({"lossless": False} if rank == 1 else {}))
    noise = torch.randint(-(2**31), 2**31, (300_000,), generator=torch.Generator()).int()
    for sent, least in [
        (sample(1, (20_000,), torch.bfloat16), 0.3),
        (sample(2, (700_001,), torch.bfloat16), 0.3),
        (sample(3, (600, 500), torch.float64).t(), 0.08),
        (noise[:9000], 0),
        (noise, -0.001),
    ]:
        if rank == 0:
            for work in [dist.isend(sent, 1, group, tag) for tag in (1, 2)]:
                work.wait()
            assert share_saved(group) >= least
            continue
        for tag in (2, 1):  # The first to be sent has to wait in a copy.
            received = torch.empty_like(sent)
            dist.recv(received, 0, group, tag)
            assert torch.equal(received, sent)
    dist.destroy_process_group(group)


@on_ranks(2)
def test_a_ddp_step_under_autocast_sends_under_half_and_has_gloos_gradients(rank, size):
    def gradients(group):
        torch.manual_seed(0)
        model = DistributedDataParallel(nn.Linear(256, 512, bias=False), process_group=group)
        with torch.autocast("cpu", torch.bfloat16):
            model(sample(rank, (4, 256))).square().sum().backward()
        return model.module.weight.grad

    expected = gradients(gloo())
    for settings, least, most in [({"link_speed": 1e8}, 0.6, 1), ({"lossless": False}, 0, 0)]:
        group = group_with(**settings)
        assert torch.equal(gradients(group), expected)
        totals = qccl.stats(group, by="collective")["all_reduce"]
        assert least <= totals["saved_bytes"] / expected.nbytes <= most
        dist.destroy_process_group(group)
