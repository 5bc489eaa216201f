"""DeepSpeed, in ZeRO's stage 0, 1 or 2: with_deepspeed.py [STAGE]"""

import sys

import deepspeed
import task
import torch.distributed as dist

import qccl

model = task.model()
optimizer = task.optimizer(model)
config = {
    "train_batch_size": task.LINES,
    "gradient_clipping": 0,
    "zero_optimization": {
        "stage": int(sys.argv[1]) if sys.argv[1:] else 2,
        "reduce_bucket_size": 2e6,
    },
}

engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
qccl.compress(engine, "int8")

for _ in range(task.STEPS):
    engine.backward(engine(**task.share).loss)
    engine.step()
task.report(model)
dist.destroy_process_group()
