"""Compressed gradients for the `Trainer` of Hugging Face's transformers."""

from typing import Any

from transformers import TrainerCallback  # type: ignore

from ._compress import Compression, compress


class CompressionCallback(TrainerCallback):
    """Calls `qccl.compress` once the trainer has wrapped its model, under DDP, FSDP or DeepSpeed.
    It does nothing in a job of one process.

        trainer.add_callback(CompressionCallback(trainer, "int8"))

    Args:
        trainer: Its callbacks are given only the model inside the wrapper, so this one needs it.
        format: As for `compress`, and so are `settings`. The trainer's GradScaler is passed on.
    """

    compression: Compression | None = None
    """What `compress` has returned, once training has begun."""

    def __init__(self, trainer: Any, format: str = "int8", **settings: Any) -> None:
        if not hasattr(trainer, "model_wrapped"):
            raise TypeError(f"the first argument must be the Trainer, not {trainer!r}")
        self._trainer, self._format, self._settings = trainer, format, settings

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if args.world_size > 1:
            settings = {"scaler": self._trainer.accelerator.scaler} | self._settings
            self.compression = compress(self._trainer.model_wrapped, self._format, **settings)
