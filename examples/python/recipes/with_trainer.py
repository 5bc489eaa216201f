"""The Trainer of transformers."""

import task
from transformers import Trainer, TrainingArguments

from qccl.transformers import CompressionCallback

model, dataset = task.model(), task.dataset
arguments = TrainingArguments(
    use_cpu=True,
    max_steps=task.STEPS,
    per_device_train_batch_size=task.LINES // task.RANKS,
    lr_scheduler_type="constant",
    max_grad_norm=0,
    average_tokens_across_devices=False,  # This model already averages its loss.
    save_strategy="no",
)

trainer = Trainer(model, arguments, train_dataset=dataset, optimizers=(task.optimizer(model), None))
trainer.add_callback(CompressionCallback(trainer, "int8"))
trainer.train()

task.report(model)
