"""Refuses a PyTorch other than the one that the extension was compiled against."""

import shlex
import sys
from pathlib import Path

import torch


def check(built_for: str, running: str) -> None:
    if built_for != running:
        raise ImportError(
            f"qccl was built for PyTorch {built_for}, but this is PyTorch {running}, and its C++ "
            "interface changes between versions. To rebuild qccl, run:\n"
            f"  {shlex.quote(sys.executable)} -m qccl_rebuild"
        )


check(Path(__file__).with_name("torch_version.txt").read_text().strip(), str(torch.__version__))
