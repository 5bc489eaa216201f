"""Times the calls that pipelines, mixtures of experts and model loading make.

tools/shaped-link 1gbit python bench/python/calls.py send
tools/shaped-link --rtt 40ms 1gbit python bench/python/calls.py send --ranks 4
python bench/python/calls.py dispatch --ranks 4
python bench/python/calls.py state_dict --model HuggingFaceTB/SmolLM2-135M-Instruct

The last needs transformers. Set QCCL_LOSSLESS=0 to time the formats alone.
"""

import argparse
from functools import partial

import torch
import torch.distributed as dist
from launch import run_ranks
from speed import median_times, say

import qccl

HIDDEN, BLOCK = 7168, 128  # DeepSeek-V3's tokens.


def report(what: str, times: dict[str, float], note: str = "") -> None:
    """The last call is the one under test."""
    *others, ours = times
    columns = "".join(f"{name} {1000 * seconds:9.3f} ms   " for name, seconds in times.items())
    ratios = ", ".join(f"{times[other] / times[ours]:.2f}x {other}" for other in others)
    say(f"{what:<22}{columns}{ratios}{note}")


def send(options: argparse.Namespace) -> None:
    """From rank 0 to rank 1. The time is the slower end's."""

    def move(library: object, x: torch.Tensor, **arguments: object) -> None:
        if (rank := dist.get_rank()) < 2:
            getattr(library, ["send", "recv"][rank])(x, 1 - rank, **arguments)

    gloo = dist.new_group(backend="gloo")
    for size in options.sizes or [64 << 10, 1 << 20, 8 << 20, 64 << 20]:
        x = torch.randn(size // 4)
        calls = {
            "gloo": partial(move, dist, x, group=gloo),
            "exact": partial(move, qccl, x),
            "int8": partial(move, qccl, x, format="int8"),
        }
        report(f"{size >> 10} KiB", median_times(calls, options.rounds, max(1, (4 << 20) // size)))


def three_plain_calls(
    tokens: qccl.Quantized, splits: list[int], group: dist.ProcessGroup | None
) -> tuple[qccl.Quantized, list[int]]:
    arriving = torch.empty(len(splits), dtype=torch.int64)
    dist.all_to_all_single(arriving, torch.tensor(splits), group=group)
    counts, parts = arriving.tolist(), []
    for part in (tokens.data.view(torch.uint8), tokens.scale):
        parts.append(part.new_empty(sum(counts), part.shape[1]))
        dist.all_to_all_single(parts[-1], part, counts, splits, group=group)
    return qccl.Quantized(parts[0].view(tokens.data.dtype), parts[1], block=(1, BLOCK)), counts


def dispatch(options: argparse.Namespace) -> None:
    """Each rank sends nothing to the next, and uneven parts to the others."""
    rank, size, gloo = dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo")
    torch.manual_seed(rank)
    for count in options.sizes or [4, 32, 256, 2048]:
        odds = torch.rand(size).index_fill(0, torch.tensor((rank + 1) % size), 0)
        splits = torch.multinomial(odds, count, True).bincount(minlength=size).tolist()
        codes = torch.randn(count, HIDDEN).to(torch.float8_e4m3fn)
        tokens = qccl.Quantized(codes, torch.rand(count, HIDDEN // BLOCK), block=(1, BLOCK))

        qccl.reset_stats()
        ours, counts = qccl.dispatch(tokens, splits)
        sent = qccl.stats()["exact"]["wire_bytes"]
        theirs, their_counts = three_plain_calls(tokens, splits, gloo)
        assert counts == their_counts and ours.scale.equal(theirs.scale)
        assert ours.data.view(torch.uint8).equal(theirs.data.view(torch.uint8))
        totals = torch.tensor([sent, (count - splits[rank]) * (HIDDEN + 4 * HIDDEN // BLOCK)])
        dist.all_reduce(totals)

        calls = {
            "3 on gloo": partial(three_plain_calls, tokens, splits, gloo),
            "3 on qccl": partial(three_plain_calls, tokens, splits, None),
            "dispatch": partial(qccl.dispatch, tokens, splits),
        }
        times = median_times(calls, options.rounds, max(1, min(8, 512 // count)))
        report(f"{count} tokens a rank", times, f", {totals[0] / totals[1]:.4f} of the payload")


def state_dict(options: argparse.Namespace) -> None:
    """The flat tensor has the bytes of the distinct tensors, so a tied one counts once."""
    from transformers import AutoModelForCausalLM  # noqa: PLC0415  (slow, and only this needs it)

    def one_by_one(state: dict[str, torch.Tensor]) -> None:
        for tensor in state.values():
            dist.broadcast(tensor, 0)

    for name in options.model:
        state = AutoModelForCausalLM.from_pretrained(name, dtype="auto").state_dict()
        distinct = {tensor.data_ptr(): tensor for tensor in state.values()}.values()
        flat = torch.cat([tensor.flatten().view(torch.uint8) for tensor in distinct])
        calls = {
            "one by one": partial(one_by_one, state),
            "flat": partial(dist.broadcast, flat.view(next(iter(distinct)).dtype), 0),
            "dict": partial(qccl.broadcast, state, 0),
        }
        report(
            f"{len(state)} tensors, {flat.nbytes >> 20} MiB", median_times(calls, options.rounds)
        )


def main() -> None:
    benchmarks = {function.__name__: function for function in (send, dispatch, state_dict)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--sizes", type=int, nargs="+", help="bytes, or tokens for dispatch")
    parser.add_argument("--model", nargs="+", default=["HuggingFaceTB/SmolLM2-135M-Instruct"])
    options = parser.parse_args()
    run_ranks(options.ranks, partial(benchmarks[options.benchmark], options))


if __name__ == "__main__":
    main()
