"""Compressed gradients for Lightning's `Trainer`."""

from typing import Any

from lightning.pytorch import Callback  # type: ignore

from ._compress import Compression, compress


class CompressionCallback(Callback):
    """Calls `qccl.compress` once the strategy has wrapped the model, under DDP, FSDP or DeepSpeed.
    It does nothing in a job of one process.

        Trainer(strategy="ddp", callbacks=[CompressionCallback("int8")])

    Args:
        format: As for `compress`, and so are `settings`. The trainer's GradScaler is passed on.
    """

    compression: Compression | None = None
    """What `compress` has returned, once training has begun."""

    def __init__(self, format: str = "int8", **settings: Any) -> None:
        self._format, self._settings = format, settings

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if trainer.world_size > 1:
            scaler = getattr(trainer.precision_plugin, "scaler", None)
            settings: dict[str, Any] = {"scaler": scaler} | self._settings
            self.compression = compress(trainer.strategy.model, self._format, **settings)
