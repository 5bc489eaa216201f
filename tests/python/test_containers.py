"""A dict or list of tensors is one call."""

import functools

import pytest
import torch
import torch.distributed as dist
from gpus import new_rig
from ranks import on_ranks, sample
from test_lossy_transfers import MEDIUM, assert_arrived
from test_quantized import codes, quantized
from test_subclasses import Wrapped
from torch import nn

import qccl


def state(seed, reverse=False):
    """Every kind of value, with other bits for each seed."""
    entries = {
        "matrix": sample(seed, (300, 301)),
        "transposed": sample(seed, (7, 5), torch.bfloat16).t(),
        "steps": torch.tensor(seed),
        "empty": torch.empty(0, 3),
        "fp8": sample(seed, (9,)).to(torch.float8_e5m2),
        "codes": codes(seed),
        "qint8": quantized(seed, axis=[None, 1][seed % 2]),
        "subclass": Wrapped({"block": 32}, low=sample(seed, (4,), torch.int8)),
        "nested": [(sample(seed, (2,), torch.complex64), None), {3: sample(seed, (3,)), "lr": 0.1}],
    }
    return dict(reversed(entries.items())) if reverse else entries


def contents(value):
    """As plain Python values."""
    if isinstance(value, dict):
        return {key: contents(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [contents(each) for each in value]
    if isinstance(value, qccl.Quantized | Wrapped):
        return contents(vars(value))
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_quantized:
        return value.int_repr().tolist(), value.dequantize().tolist()
    return value.dtype, value.tolist()


def send_to_1(value, group=None, **arguments):
    rank = dist.get_rank()
    if rank < 2:
        [qccl.send, qccl.recv][rank](value, 1 - rank, group, **arguments)


FROM_0 = {"broadcast": functools.partial(qccl.broadcast, src=0), "send": send_to_1}


@on_ranks(3)
def test_every_kind_of_value_is_broadcast_and_gathered(rank, size):
    mine = state(rank, reverse=rank == 1)
    outputs = [state(9) for _ in range(size)]
    qccl.all_gather(outputs, mine, async_op=True).wait()
    assert contents(outputs) == contents([state(r) for r in range(size)])
    qccl.broadcast(mine, 2, async_op=True).wait()
    assert contents(mine) == contents(state(2))
    qccl.broadcast({}, 0)


@on_ranks(3)
def test_dicts_are_sent_by_tag_and_received_from_any_rank(rank, size):
    if rank != 0:
        for work in [qccl.isend(state(rank + 3 * tag), 0, tag=tag) for tag in (0, 1)]:
            work.wait()
        return
    for tag in (1, 1, 0, 0):
        output = state(8)
        sender = qccl.recv(output, tag=tag)
        assert contents(output) == contents(state(sender + 3 * tag))


@on_ranks(2)
def test_a_gpus_dict_goes_through_the_host(rank, size):
    mine = state(rank)
    send_to_1(mine, new_rig("stand-in").group)
    assert contents(mine) == contents(state(0))


def model(seed, tied):
    torch.manual_seed(seed)
    layers = nn.Sequential(nn.Embedding(500, 64), nn.BatchNorm1d(64), nn.Linear(64, 500))
    if tied:
        layers[2].weight = layers[0].weight
    return layers


@pytest.mark.parametrize("call", FROM_0)
@pytest.mark.parametrize("tied_at_receiver", [False, True])
@on_ranks(2)
def test_tied_weights_travel_once(rank, size, call, tied_at_receiver):
    mine = model(rank, rank == 0 or tied_at_receiver)
    qccl.reset_stats()
    FROM_0[call](mine.state_dict())
    assert contents(mine.state_dict()) == contents(model(0, True).state_dict())
    assert qccl.stats()["exact"]["logical_bytes"] < 1.1 * mine[0].weight.nbytes


@pytest.mark.parametrize("call", FROM_0)
@on_ranks(2)
def test_weights_that_only_the_receiver_ties_must_be_equal(rank, size, call):
    mine = model(rank, True).state_dict()
    if rank == 0:
        mine = {key: value.clone() for key, value in mine.items()}
    FROM_0[call](mine)
    assert contents(mine) == contents(model(0, True).state_dict())
    with pytest.raises(qccl.ArgumentError, match=r"\['2.weight'\] is tied to tensor\['0.weight'\]"):
        FROM_0[call](model(rank, rank == 1).state_dict())


# What rank 1 has in place of rank 0's, and what all must be told.
UNLIKE = [
    ({"extra": torch.ones(1)}, r"rank 1 has tensor\['extra'\], which rank 0 lacks"),
    ({"nested": []}, r"rank 0 has tensor\['nested'\]\[0\]\[0\], which rank 1 lacks"),
    ({"matrix": torch.ones(301, 300)}, r"shape of tensor\['matrix'\]: rank 0 has \[300, 301\]"),
    ({"steps": torch.tensor(1.0)}, r"dtype of tensor\['steps'\]: rank 0 has int64, rank 1"),
    ({"codes": codes(1).data}, r"tensor\['codes'\] has a plain tensor where rank 0 has 'codes"),
    ({"subclass": Wrapped({"block": 16}, low=torch.ones(4, dtype=torch.int8))}, "block = 16"),
    ({"nested": [(torch.ones(2) * 1j, None), {3: torch.ones(3), "lr": 0.2}]}, "the value 0.2"),
    ({"fp8": torch.ones(1).to(torch.float8_e5m2).expand(9)}, r"tensor\['fp8'\] overlaps"),
]


@on_ranks(2)
def test_the_first_difference_is_named_on_all_ranks(rank, size):
    for index, (changes, message) in enumerate(UNLIKE):
        mine = state(rank) | (changes if rank else {})
        before = contents(mine)
        for name, call in FROM_0.items():
            if name == "send" and index == len(UNLIKE) - 1:
                continue  # A receive that is refused at once never meets its send.
            with pytest.raises(qccl.ArgumentError, match=message):
                call(mine)
        assert contents(mine) == before
    mine = {"a": torch.ones(2 + rank)}
    with pytest.raises(qccl.ArgumentError, match=r"shape of tensor\['a'\]"):
        qccl.all_gather([{"a": torch.ones(2)}, {"a": torch.ones(2)}], mine)
    with pytest.raises(qccl.ArgumentError, match=r"on rank 1, .*tensor\[1\]: it is a set"):
        qccl.broadcast([torch.ones(2), set() if rank else torch.ones(2)], 0)
    with pytest.raises(qccl.ArgumentError, match="disagree on kind"):
        send_to_1(torch.ones(2) if rank else [torch.ones(2)])


@pytest.mark.parametrize("call", ["broadcast", "send"])
@on_ranks(2)
def test_a_format_treats_each_plain_tensor_as_if_it_went_alone(rank, size, call):
    def cache(seed):
        scales = sample(seed, (MEDIUM,)).abs()
        return {
            "large": [1000**layer * sample(seed + layer, (MEDIUM,)) for layer in range(3)],
            "half": sample(seed, (MEDIUM,), torch.float16),
            "small": sample(seed, (100,)),
            "codes": qccl.Quantized(sample(seed, (MEDIUM,), torch.int8), scales, axis=0),
        }

    mine, truth = cache(rank), cache(0)
    keep = {"keep_source": True} if call == "broadcast" else {}
    FROM_0[call](mine, format="int8", **keep)
    if rank == 1:
        for got, sent in zip(
            *([x.pop("half"), *x.pop("large")] for x in (mine, truth)), strict=True
        ):
            assert_arrived(got, sent, "int8")
    assert contents(mine) == contents(truth)


@pytest.mark.parametrize("culprit", [0, 1])
@on_ranks(2)
def test_a_lossy_broadcast_refuses_overlaps_before_it_writes(rank, size, culprit):
    matrix = sample(rank, (200, 200))
    row = matrix[3] if rank == culprit else matrix[3].clone()
    mine = {"bias": sample(rank, (4,)), "matrix": matrix, "row": row}
    before = contents(mine)
    with pytest.raises(qccl.ArgumentError, match=r"\['row'\] overlaps tensor\['matrix'\]"):
        qccl.broadcast(mine, 0, format="int8")
    assert contents(mine) == before
