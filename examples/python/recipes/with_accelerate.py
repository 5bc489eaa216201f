"""A loop of your own under accelerate."""

import task
from accelerate import Accelerator

import qccl

accelerator, model = Accelerator(cpu=True), task.model()

model, optimizer = accelerator.prepare(model, task.optimizer(model))
qccl.compress(model, "int8")

for _ in range(task.STEPS):
    optimizer.zero_grad()
    accelerator.backward(model(**task.share).loss)
    optimizer.step()
task.report(model)
accelerator.end_training()
