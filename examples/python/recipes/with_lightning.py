"""Lightning's Trainer."""

import lightning
import task
import torch

from qccl.lightning import CompressionCallback


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = task.model().train()

    def training_step(self, lines: dict) -> torch.Tensor:
        return self.model(**lines).loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return task.optimizer(self)


module = Classifier()
loader = torch.utils.data.DataLoader(task.dataset, task.LINES // task.RANKS)
settings = {"accelerator": "cpu", "devices": task.RANKS, "max_steps": task.STEPS, "barebones": True}

trainer = lightning.Trainer(strategy="ddp", callbacks=[CompressionCallback("int8")], **settings)
trainer.fit(module, loader)

task.report(module.model)
