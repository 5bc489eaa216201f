"""Finds what makes a model data-parallel, and the names that its parameters had before."""

import sys
from typing import Any

from torch import nn

# What PyTorch's wrappers add to names.
_INFIXES = {"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"}


def without_wrappers(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _INFIXES)


class Wrappers:
    """Each kind of wrapper in a model, by its name there. Raises TypeError if there is none."""

    def __init__(self, model: nn.Module) -> None:
        # A wrapper around a compiled model has its `_orig_mod` too, but not its class.
        is_compiled = type(model).__name__ == "OptimizedModule"
        self._model = model.get_submodule("_orig_mod") if is_compiled else model
        self.ddp = self._instances("torch.nn.parallel", "DistributedDataParallel")
        self.fsdp2 = self._instances("torch.distributed.fsdp", "FSDPModule")
        self.fsdp1 = self._instances("torch.distributed.fsdp", "FullyShardedDataParallel")
        self.deepspeed = self._instances("deepspeed", "DeepSpeedEngine")
        self._have_module = [*self.ddp, *self.deepspeed]

        composable = "torch.distributed._composable.replicate"
        for name, module in self._instances(composable, "DDP").items():
            state = sys.modules[composable].replicate.state(module)
            if not state.has_initialized:
                state.lazy_init()  # It would make its DDP in the first forward pass.
            self.ddp[name] = state._ddp

        if not (self.ddp or self.fsdp2 or self.fsdp1 or self.deepspeed):
            raise TypeError(self._why_none())

    def _instances(self, package: str, class_name: str) -> dict[str, Any]:
        """There are none unless the program has imported their package, which may be slow."""
        kind = getattr(sys.modules.get(package), class_name, ())
        return {name: m for name, m in self._model.named_modules() if isinstance(m, kind)}

    def _why_none(self) -> str:
        if self._instances("torch.nn", "DataParallel"):
            return (
                "DataParallel keeps its replicas in one process, so there is no collective to "
                "compress: use DistributedDataParallel"
            )
        if any(type(p).__name__ == "DTensor" for p in self._model.parameters()):
            return (
                "compress is for data parallelism, and this model has only DTensors of another "
                "kind: give their mesh a format, by init_device_mesh(backend_override=...)"
            )
        return (
            f"{type(self._model).__name__} has no DDP, FSDP, replicate or DeepSpeed module in it: "
            "wrap or shard the model first, and pass the result rather than the module inside it"
        )

    def named_keys(self) -> list[tuple[str, int]]:
        """Every name of each parameter, with a number that stands for it."""
        named = self._model.named_parameters(remove_duplicate=False)
        keys = [(name, id(parameter)) for name, parameter in named]
        for name, module in self.fsdp1.items():
            from ._fsdp1 import named_keys

            keys += named_keys(name, module)
        return keys

    def plain(self, name: str) -> str:
        """A parameter's name as it was before its model was wrapped."""
        for wrapper in self._have_module:
            prefix = f"{wrapper}." if wrapper else ""
            if name.startswith(f"{prefix}module."):
                name = prefix + name.removeprefix(f"{prefix}module.")
        return without_wrappers(name)
