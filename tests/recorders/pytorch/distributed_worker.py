"""One rank of a small DDP job: python -m ... RANK FOLDER."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed

import graphwidget as gw
from tests.recorders.pytorch.models import Net, train


def main(rank, folder):
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120)
    )
    torch.manual_seed(0)
    net, calls, gradients = Net(), [], []
    net.register_forward_hook(lambda *_: calls.append(1))
    model = torch.nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches = torch.full((3, 2, 4), rank + 1.0)
    with gw.record(model, path=folder / "run", keep="gradients/head/weight", watch="nan") as run:
        for x in run.steps(batches):
            train(model, optimizer, x)
            gradients.append(net.head.weight.grad.tolist())
    (folder / f"{rank}.json").write_text(json.dumps({"calls": len(calls), "gradients": gradients}))
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
