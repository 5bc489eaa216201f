"""WeightSync, encode_delta and apply_delta."""

import copy
import re

import pytest
import torch
import torch.distributed as dist
from gpus import needs_gpu
from ranks import on_ranks, sample
from test_package import EXAMPLES, python
from test_subclasses import Wrapped
from torch import nn

import qccl

DTYPES = [torch.bfloat16, torch.float64, torch.bool, torch.int16, torch.complex64]
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def state_of(seed, device="cpu"):
    state = {str(dtype): sample(seed, (33, 7), dtype) for dtype in DTYPES}
    state["fp8"] = sample(seed, (50,)).to(torch.float8_e4m3fn)
    state["scales"] = sample(seed, (50,), torch.uint8).view(torch.float8_e8m0fnu)
    state["nan"] = (sample(seed, (9,), torch.int32) | 0x7F800000).view(torch.float32)
    state["conv"] = sample(seed, (8, 4, 3, 3))
    if seed % 2:
        state["conv"] = state["conv"].contiguous(memory_format=torch.channels_last)
    state |= {"steps": torch.tensor(seed), "empty": torch.empty(0, 3)}
    items = list(state.items())[:: 1 if seed % 2 else -1]
    return {name: tensor.to(device) for name, tensor in items}


def bits(state):
    return {
        name: tensor.cpu().flatten().view(torch.uint8).numpy().tobytes()
        for name, tensor in state.items()
    }


def language_model(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Embedding(600, 512), nn.LayerNorm(512), nn.Linear(512, 600))
    model[2].weight = model[0].weight
    return model


@pytest.mark.parametrize("device", DEVICES)
def test_a_delta_goes_through_a_file(tmp_path, device):
    old, new = state_of(1, device), state_of(2, device)
    torch.save(qccl.encode_delta(old, new), tmp_path / "delta")
    assert bits(old) == bits(state_of(1)) and bits(new) == bits(state_of(2))
    qccl.apply_delta(old, torch.load(tmp_path / "delta"))
    assert bits(old) == bits(new)


def test_a_refused_delta_changes_nothing():
    delta = qccl.encode_delta(state_of(1), state_of(2))
    damaged = delta.clone()
    damaged[len(delta) // 2] ^= 1
    for change, bad, why in [
        ({"steps": torch.tensor(5)}, delta, '"steps" does not hold the values'),
        ({"extra": torch.ones(2)}, delta, r'the state has "extra" float32 \[2\]'),
        ({"scales": torch.zeros(50).to(torch.float8_e5m2fnuz)}, delta, "e8m0fnu.*e5m2fnuz"),
        ({}, damaged, "is damaged"),
        ({}, delta[:-1], "is damaged"),
        ({}, delta[:0], "no delta"),
        ({}, delta.float(), "expected the vector of uint8"),
    ]:
        state = state_of(1) | change
        before = bits(state)
        with pytest.raises(qccl.ArgumentError, match=why):
            qccl.apply_delta(state, bad)
        assert bits(state) == before


def test_quantized_weights_move_with_their_scales():
    def state(seed, block=4):
        codes, scale = sample(seed, (8,), torch.int8), sample(seed, (2,)).abs()
        wrapped = Wrapped({"block": block}, codes=codes.clone(), scale=scale.clone())
        return {"plain": qccl.Quantized(codes, scale, block=4), "wrapped": wrapped}

    old, new = state(1), state(2)
    delta = qccl.encode_delta(old, new)
    with pytest.raises(qccl.ArgumentError, match=r"(?s)block = 4.*block = 2"):
        qccl.apply_delta(state(1, block=2), delta)
    qccl.apply_delta(old, delta)
    for codes in (old["plain"].data, old["wrapped"].codes):
        assert torch.equal(codes, new["plain"].data)
    for scale in (old["plain"].scale, old["wrapped"].scale):
        assert torch.equal(scale, new["plain"].scale)


@pytest.mark.parametrize("device", DEVICES)
@on_ranks(3)
def test_any_state_arrives(rank, size, device):
    state = state_of(rank, "cpu" if rank == 0 else device)
    qccl.WeightSync(state, src=1).update()
    assert bits(state) == bits(state_of(1))


@on_ranks(3)
def test_training_sends_little_and_drift_is_mended(rank, size):
    master, served = language_model(0), language_model(1 + rank).bfloat16()
    optimizer = torch.optim.Adam(master.parameters(), lr=1e-5)
    sync = qccl.WeightSync(served.state_dict(), src=0, group=dist.new_group([0, 1]))
    # All but the norm's weights, which are ones on every rank.
    whole = sum(parameter.nbytes for parameter in served.parameters()) - 1024
    for step in range(5):
        tokens = sample(step, (64,), torch.int64)
        nn.functional.cross_entropy(master(tokens), tokens.roll(1)).backward()
        optimizer.step()
        expected = copy.deepcopy(master).bfloat16().state_dict()
        if rank == 0:
            served.load_state_dict(expected)
        if rank == 1 and step == 2:
            served[1].weight.data[7] = 3
        if step == 3:
            sync.group = None  # Rank 2 joins.
        report = sync.update()
        if rank < 2 or step >= 3:
            assert bits(served.state_dict()) == bits(expected)
            assert report.mended_bytes == [whole, 0, 1024, whole, 0][step]
            assert report.mended_bytes == whole or report.sent_bytes < whole / 20


@on_ranks(3)
def test_one_ranks_fault_reaches_all(rank, size):
    codes = torch.quantize_per_tensor(torch.ones(2), 1.0, 0, torch.qint8)
    for value, why in [
        (torch.ones(3), r'the source has "a" float32 \[2\] where this rank has "a" float32 \[3\]'),
        (3, "'a' is refused: it is a int"),
        (codes, "has a quantized dtype"),
        (torch.ones(1).expand(2), "overlaps itself"),
        (torch.ones(2, device="meta"), "neither on the CPU"),
    ]:
        state = {"a": value if rank == 2 else torch.zeros(2), "b": torch.tensor(rank)}
        with pytest.raises(qccl.ArgumentError, match=why):
            qccl.WeightSync(state).update()
        assert state["b"] == rank


def test_the_example(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous]
    output = python(tmp_path, *torchrun, EXAMPLES / "weight_sync.py")
    sent, whole = re.findall(r"sent (\S+) bytes for a model of (\S+)", output)[-1]
    assert 10 * int(sent.replace(",", "")) < int(whole.replace(",", ""))
