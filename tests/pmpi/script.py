"""An mpi4py program that knows nothing of qccl. It is run with the library preloaded, in int8."""

import os

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
assert comm.size == int(os.environ["QCCL_TEST_RANKS"])
inputs = np.random.default_rng(1).standard_normal((comm.size, 1 << 18))

total = np.empty_like(inputs[0])
comm.Allreduce(inputs[comm.rank], total)
assert np.array_equal(total, inputs.sum(axis=0)), "doubles travel exact"

floats = inputs[comm.rank].astype(np.float32)
comm.Allreduce(MPI.IN_PLACE, floats)
assert 1e-3 < np.linalg.norm(floats - total) / np.linalg.norm(total) < 2e-2, "floats travel in int8"

# Open MPI 4.1 gets these wrong, so they must not go to it even where it is quicker.
for dtype, op, values, expected in (
    (np.uint8, MPI.SUM, (200, 200), 144),
    (np.uint16, MPI.SUM, (40000, 40000), 14464),
    (np.uint64, MPI.MAX, (2**64 - 1, 1), 2**64 - 1),
):
    for _ in range(8):
        integers = np.full((1 << 18) // dtype().itemsize, values[comm.rank], dtype)
        comm.Allreduce(MPI.IN_PLACE, integers, op)
        assert (integers == expected).all(), dtype

assert np.array_equal(comm.allgather(inputs[comm.rank]), inputs), "pickles arrive whole"
