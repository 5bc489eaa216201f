"""Registers the backend's name when `torch` is imported.

It is apart from `qccl` because an error here would break `import torch`, and because `qccl` itself
imports `torch`. The package loads when the first qccl group is made.
"""

import logging
from typing import Any


def _create(group: Any, options: Any) -> Any:
    from qccl._backend import create

    return create(group, options)


def register() -> None:
    import torch.distributed as dist

    if dist.is_available() and "qccl" not in dist.Backend.backend_list:
        dist.Backend.register_backend("qccl", _create, extended_api=True, devices=["cpu", "cuda"])


def autoload() -> None:
    """The entry point. Programs that never use qccl run it too, so it only reports a failure."""
    try:
        register()
    except Exception as error:
        logging.getLogger("qccl").warning("qccl could not register its backend: %r", error)
