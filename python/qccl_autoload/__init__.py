"""Registers the backend's name when `torch` is imported.

It is apart from `qccl` because an error here would break `import torch`, and because `qccl` itself
imports `torch`. The package loads when the first qccl group is made.
"""

from typing import Any


def _create(group: Any, options: Any) -> Any:
    from qccl._backend import create

    return create(group, options)


def register() -> None:
    import torch.distributed as dist

    if dist.is_available() and "qccl" not in dist.Backend.backend_list:
        dist.Backend.register_backend("qccl", _create, extended_api=True, devices=["cpu", "cuda"])
