"""Runs PyTorch's own `distributed_test` suite on a backend: `pytorch_suite.py BACKEND [TEXT...]`.

It needs the package expecttest and takes some minutes, so it is not one of the tests. It prints a
line for each test whose name has one of the texts, or for all; compare those of gloo and qccl.
"""

import multiprocessing
import os
import sys
import unittest

backend, *wanted = sys.argv[1:]
os.environ.update(BACKEND="gloo", WORLD_SIZE="3", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")

import torch._dynamo  # noqa: E402, F401  (once, and not in every rank)
from torch.testing._internal.distributed import distributed_test  # noqa: E402

# The suite chooses its tests as it is imported, so every backend gets those of Gloo.
distributed_test.BACKEND = os.environ["BACKEND"] = backend


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._start_processes(multiprocessing.get_context("fork").Process)


def main():
    failures = 0
    for name in unittest.TestLoader().getTestCaseNames(Suite):
        if wanted and not any(text in name for text in wanted):
            continue
        result = unittest.TestResult()
        Suite(name).run(result)
        if problems := result.errors + result.failures:
            failures += 1
            print("FAIL", name, flush=True)
            print(problems[0][1], file=sys.stderr)
        elif result.skipped:
            print("skip", name, f"({result.skipped[0][1]})", flush=True)
        else:
            print("pass", name, flush=True)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
