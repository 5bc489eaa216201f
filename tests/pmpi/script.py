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

assert np.array_equal(comm.allgather(inputs[comm.rank]), inputs), "pickles arrive whole"
