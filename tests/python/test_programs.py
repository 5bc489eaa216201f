"""Random programs of PyTorch calls give the same results on qccl as on stock Gloo.

QCCL_TEST_PROGRAMS sets how many each test draws, and QCCL_TEST_SEED the first one's seed.
"""

import functools
import os
import random
import time

import pytest
import test_exact as exact
import torch
import torch.distributed as dist
from ranks import Ranks
from torch.distributed import ReduceOp
from torch.testing import assert_close

PROGRAMS = int(os.environ.get("QCCL_TEST_PROGRAMS", "60"))
FIRST_SEED = int(os.environ.get("QCCL_TEST_SEED", "0"))
COUNTS = [1, 1, 2, 7, 300, 9_000, 70_000]  # The last is too large to be enclosed in a notice.
DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int32, torch.int64, torch.uint8]
BLOCKING_REDUCTIONS = [
    exact.all_reduce,
    exact.all_reduce_coalesced,
    exact.reduce_scatter,
    exact.reduce_scatter_tensor,
]


@functools.cache
def groups_of(backend):
    everyone = range(dist.get_world_size())
    members = [list(everyone), [0, 2], [1, 2], list(everyone[1:])]
    return [(ranks, dist.new_group(ranks, backend=backend)) for ranks in members]


class Run:
    """One rank's run of a program. All ranks draw the same numbers, whichever calls they make."""

    def __init__(self, seed, backend):
        self.seed, self.backend = seed, backend
        self.results, self.waits, self.futures, self.children = [], [], [], []

    def run(self):
        program = random.Random(self.seed)
        steps = [self.reduction, self.collective, self.coalesced, self.transfers, self.callback]
        for number in range(program.randint(3, 12)):
            step = program.choices([*steps, self.wait], [1, 4, 1, 3, 3, 1])[0]
            index = program.choice([0, 0, 0, 1, 2, 3])
            self.ranks, self.group = groups_of(self.backend)[index]
            self.draw, self.number = random.Random(program.random()), number
            late, seconds = program.randrange(3 * dist.get_world_size()), program.random() / 300
            if late == dist.get_rank() and self.backend == "qccl":
                time.sleep(seconds)
            if dist.get_rank() in self.ranks or step == self.wait:
                step()
        self.wait()
        return self.results

    def values(self, *shape, dtype=None, salt=0):
        """Small integers, so that no order of reducing them rounds."""
        generator = torch.Generator().manual_seed(
            hash((self.seed, self.number, dist.get_rank(), salt))
        )
        return torch.randint(4, shape, generator=generator).to(dtype or self.draw.choice(DTYPES))

    def rows(self):
        return self.values(len(self.ranks), self.draw.choice(COUNTS))

    def op(self, x):
        bitwise = [] if x.is_floating_point() else [ReduceOp.BOR, ReduceOp.BXOR]
        return self.draw.choice(
            [ReduceOp.SUM, ReduceOp.MIN, ReduceOp.MAX, ReduceOp.PRODUCT, *bitwise]
        )

    def wait(self):
        """In another order on each rank."""
        random.Random(dist.get_rank()).shuffle(self.waits)
        while self.waits:
            self.waits.pop()()

    def finish(self, waits):
        self.waits += waits
        if self.draw.random() < 0.3:
            for wait in waits:
                self.waits.remove(wait)
                wait()

    def reduction(self):
        x = self.rows()
        self.results.append(self.draw.choice(BLOCKING_REDUCTIONS)(x, self.group, self.op(x)))

    def collective(self):
        x, root = self.rows(), self.draw.choice(self.ranks)
        output, op, is_root = torch.zeros_like(x), self.op(x), root == dist.get_rank()
        call, result = self.draw.choice(
            [
                (functools.partial(dist.all_reduce, x, op), x),
                (functools.partial(dist.reduce, x, root, op), x if is_root else None),
                (functools.partial(dist.broadcast, x, root), x),
                (functools.partial(dist.all_gather, list(output), x[0]), output),
                (
                    functools.partial(dist.gather, x[0], list(output) if is_root else None, root),
                    output,
                ),
                (
                    functools.partial(dist.scatter, output[0], list(x) if is_root else None, root),
                    output,
                ),
                (functools.partial(dist.all_to_all_single, output, x), output),
                (dist.barrier, None),
            ]
        )
        self.results.append(result)
        if work := call(group=self.group, async_op=self.draw.random() < 0.8):
            self.futures.append((self.group, work.get_future(), result))
            self.finish([work.wait])

    def coalesced(self):
        dtype, kind = self.draw.choice(DTYPES), self.draw.choice(["reduce", "gather"])
        # PyTorch's block would collect a callback's call too, though another thread makes it.
        torch.futures.wait_all([child for group, child in self.children if group is self.group])
        with dist._coalescing_manager(self.group, async_ops=True) as manager:
            for salt in range(self.draw.randint(1, 3)):
                x = output = self.values(self.draw.choice(COUNTS), dtype=dtype, salt=salt)
                if kind == "reduce":
                    dist.all_reduce(x, group=self.group)
                else:
                    output = x.new_zeros(len(self.ranks) * len(x))
                    dist.all_gather_into_tensor(output, x, self.group)
                self.results.append(output)
        self.finish([manager.wait])

    def callback(self):
        """Sums what an earlier call has given each rank, from a callback of that call's future."""
        futures = [entry for entry in self.futures if entry[0] is self.group]
        if not futures:
            return
        group, future, earlier = self.draw.choice(futures)
        total, blocking = torch.zeros(3, dtype=torch.float64), self.draw.random() < 0.5

        def add_up(_):
            total.fill_(1 if earlier is None else earlier.double().sum())
            work = dist.all_reduce(total, group=group, async_op=not blocking)
            return blocking or work.get_future().wait()

        if self.backend == "gloo":
            future.wait()  # Or its callbacks' calls would race with the program's.
        child = future.then(add_up)
        self.results.append(total)
        self.futures.append((group, child, total))
        self.children.append((group, child))
        self.finish([child.wait])

    def transfers(self):
        """Receives are posted in another order than their sends, but for those of one tag."""
        me, dtype, base = dist.get_rank(), self.draw.choice(DTYPES), 10 * self.number
        any_source, batched = self.draw.random() < 0.3, self.draw.random() < 0.3
        counts = [self.draw.choice(COUNTS) for _ in range(3)]
        sends, receives = [], []
        for salt in range(self.draw.randint(1, 6)):
            (source, target), tag = self.draw.sample(self.ranks, 2), self.draw.randrange(3)
            x = self.values(counts[tag], dtype=dtype, salt=salt)
            if me == source:
                sends.append(dist.P2POp(dist.isend, x, target, self.group, base + tag))
            elif me == target:
                receives.append(dist.P2POp(dist.irecv, x.zero_(), source, self.group, base + tag))
        random.Random(me).shuffle(receives)

        named = sends + ([] if any_source else receives)
        if batched and named:
            works = dist.batch_isend_irecv(named)
        else:
            works = [each.op(each.tensor, each.peer, self.group, each.tag) for each in named]
        if any_source:
            arrivals = [
                (dist.recv(r.tensor, None, self.group, r.tag), r.tag, r.tensor) for r in receives
            ]
            self.results += sorted(arrivals, key=lambda arrival: arrival[:2])
        else:
            self.results += [each.tensor for each in receives]
        self.finish([work.wait for work in works])


def compare_programs(rank, size, seeds):
    for seed in seeds:
        ours, theirs = (Run(seed, backend).run() for backend in ("qccl", "gloo"))
        assert_close(ours, theirs, rtol=0, atol=0, msg=f"program {seed}: {{}}".format)


@pytest.mark.parametrize(("size", "shared_memory"), [(3, "0"), (4, "1")])
def test_programs_match_gloo(size, shared_memory):
    seeds = range(FIRST_SEED + 1_000_000 * size, FIRST_SEED + 1_000_000 * size + PROGRAMS)
    with Ranks(size, QCCL_SHM=shared_memory) as ranks:
        for start in range(0, PROGRAMS, 50):
            ranks.run(compare_programs, seeds=seeds[start : start + 50])
