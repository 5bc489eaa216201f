"""torchft, with each process as a replica of its own."""

import task
import torch.distributed as dist
import torchft
from torchft.coordination import LighthouseServer
from torchft.process_group import ProcessGroupWrapper

import qccl


class CompressedGroup(ProcessGroupWrapper):
    def _create_pg(self, store: dist.Store, rank: int, size: int) -> dist.ProcessGroup:
        return qccl.process_group(store, rank, size, qccl.Options("fp8", timeout=self._timeout))


# A real job has a lighthouse elsewhere, and a torchrun with its store for each replica.
HOST, PORT = "127.0.0.1", 29510
lighthouse = LighthouseServer(f"{HOST}:{PORT}", task.RANKS) if task.RANK == 0 else None
store = dist.TCPStore(HOST, 0, is_master=True, wait_for_workers=False)

model = task.model()
manager = torchft.Manager(
    pg=CompressedGroup(),
    state_dict=model.state_dict,
    load_state_dict=model.load_state_dict,
    min_replica_size=task.RANKS,
    init_sync=False,
    rank=0,
    world_size=1,
    replica_id=str(task.RANK),
    hostname=HOST,
    store_addr=HOST,
    store_port=store.port,
    lighthouse_addr=f"http://{HOST}:{PORT}",
)
replica = torchft.DistributedDataParallel(manager, model)
optimizer = torchft.Optimizer(manager, task.optimizer(model))
for _ in range(task.STEPS):
    task.step(replica, optimizer)
task.report(model)
manager.shutdown()
