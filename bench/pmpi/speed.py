"""Times mpi4py's Allreduce of 64 MiB. Run it with and without a preloaded library."""

import statistics

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
values = np.random.default_rng(comm.rank).standard_normal(16 << 20, dtype=np.float32)
total = np.empty_like(values)
times = []
for _ in range(6):
    comm.Barrier()
    start = MPI.Wtime()
    comm.Allreduce(values, total)
    times.append(comm.allreduce(MPI.Wtime() - start, op=MPI.MAX))
if comm.rank == 0:
    print(f"{1e3 * statistics.median(times[1:]):.1f} ms")
