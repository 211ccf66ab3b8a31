"""Two ranks of small jobs, on gloo: python -m ... FOLDER."""

import json
import math
import os
import sys
import time
import traceback
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import torch
import torch._dynamo  # once, and not in each rank
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import graphwidget as gw
from graphwidget.recorders.trainers.checkpoints import CheckpointGate
from tests.recorders.pytorch.models import Net, train

JOBS = [
    (wrapper, fault, every)
    for wrapper, faults in (
        ("ddp", ("training", "validation", "none")),
        ("fsdp", ("training", "none")),
    )
    for fault in faults
    for every in (1, 100)
]


def job(rank, folder, wrapper, fault, every):
    torch.manual_seed(0)
    model = Net()
    if wrapper == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model)
    else:
        for part in (*model.layers, model):
            fully_shard(part, mesh=init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    path = folder / f"{wrapper}-{fault}-{every}"

    def batch(step, use):
        return torch.full((2, 4), math.nan if (rank, step, use) == (1, 2, fault) else rank + 1.0)

    with gw.record(model, watch="nan", every=every, path=path) as run:
        for step in run.steps(range(5)):
            model(batch(step, "training")).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            with torch.no_grad():
                model(batch(step, "validation"))
    distributed.barrier()
    if wrapper == "fsdp":
        model.reshard()
    weights = [p.full_tensor() if wrapper == "fsdp" else p for p in model.parameters()]
    seen = {"step": step, "sum": sum(w.sum().item() for w in weights), "why": run.why().sentence}
    Path(f"{path}.{rank}.json").write_text(json.dumps(seen))


def replicated(rank, folder):
    torch.manual_seed(0)
    net, calls, gradients = Net(), [], []
    net.register_forward_hook(lambda *_: calls.append(1))
    model = nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with gw.record(model, path=folder / "ddp", keep="gradients/head/weight", watch="nan") as run:
        for x in run.steps(torch.full((3, 2, 4), rank + 1.0)):
            train(model, optimizer, x)
            gradients.append(net.head.weight.grad.tolist())
    seen = {"calls": len(calls), "gradients": gradients}
    (folder / f"ddp.{rank}.json").write_text(json.dumps(seen))


class Rooted(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.shift, self.gain = nn.Linear(5, 6), nn.Linear(6, 5), 0, 1

    def forward(self, x):
        return x + self.down(((self.up(x).exp() - self.shift) * self.gain).sqrt())


def sharded(way):
    torch.manual_seed(0)
    model, mesh = nn.Sequential(Rooted(), Rooted()), init_device_mesh("cpu", (2,))
    for block in model:
        if way == "fsdp":
            fully_shard(block, mesh=mesh)
        else:
            parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    if way == "fsdp":
        fully_shard(model, mesh=mesh)
    return model, torch.optim.AdamW(model.parameters(), 0.01, foreach=False)


def whole(tensor):
    return tensor.full_tensor().tolist()


def healthy_shards(rank, folder, way):
    """Notes the whole weights and gradients of the last step, recorded and not."""
    seen = {}
    for every in (None, 1, 2):
        model, optimizer = sharded(way)
        torch.manual_seed(rank if way == "fsdp" else 0)
        batches = torch.randn(3, 4, 5)
        if every is None:
            for x in batches:
                seen["weights"] = {name: whole(p) for name, p in model.named_parameters()}
                train(model, optimizer, x)
            seen["gradients"] = {
                f"{name}.grad": whole(p.grad) for name, p in model.named_parameters()
            }
        else:
            with gw.record(model, watch="nan", every=every, path=folder / f"{way}-{every}") as run:
                for x in run.steps(batches):
                    train(model, optimizer, x)
        seen[f"trained {every}"] = [whole(p) for p in model.parameters()]
    (folder / f"{way}.{rank}.json").write_text(json.dumps(seen))


SHARDED_FAULTS = [
    (way, phase, every)
    for way in ("fsdp", "tp")
    for phase in ("forward", "backward")
    for every in (1, 100)
]


def faulty_shards(rank, folder, way, phase, every):
    model, optimizer = sharded(way)
    path = folder / f"{way}-{phase}-{every}"
    with gw.record(model, watch="nan", every=every, path=path) as run:
        for step in run.steps(range(4)):
            if (step, rank) == (2, 1):
                vars(model[1]).update({"shift": 1e9} if phase == "forward" else {"gain": 0})
            train(model, optimizer, torch.randn(4, 5))
    finite = all(p.full_tensor().isfinite().all() for p in model.parameters())
    Path(f"{path}.{rank}.json").write_text(json.dumps({"step": step, "finite": finite}))


class Masked(nn.Sequential):
    def forward(self, x):
        return super().forward(x).masked_fill(torch.arange(4) == 3, -math.inf)


def mixed_precision(rank, folder):
    """The mask has step 1 replayed, while its gradients wait for a later step's update."""
    seen, mesh = {}, init_device_mesh("cpu", (2,))
    for every, sync in ((None, True), (1, True), (100, True), (None, False), (100, False)):
        torch.manual_seed(0)
        model = Masked(nn.Linear(4, 4), nn.Linear(4, 4))
        for part in (model[0], model):
            fully_shard(
                part, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32)
            )
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        with gw.record(model, watch="nan", every=every) if every else nullcontext() as run:
            for step in run.steps(range(4)) if every else range(4):
                model.set_requires_gradient_sync(sync or step == 3)
                with torch.set_grad_enabled(step > 0):  # Evaluation leaves the root gathered.
                    loss = model(torch.ones(2, 4) + rank).logsumexp(1).sum()
                if step > 0:
                    loss.backward()
                if step == 3:
                    optimizer.step()
        seen[f"{every} {sync}"] = (
            [whole(p) for p in model.parameters()],
            list(run.notes) if every else [],
        )
    (folder / f"mixed.{rank}.json").write_text(json.dumps(seen))


def late_collective(rank, folder):
    def work(x):
        time.sleep(0.2 * rank)
        distributed.all_reduce(x, async_op=True).wait()
        return x + 1

    with gw.record(work, path=folder / "late") as run:
        run.call(torch.full((3,), rank + 1.0))


def broken_shard(rank, folder):
    """Only rank 1 can see what is wrong, and both must leave out the collective save."""
    net = torch.nn.Linear(2, 2)
    gate = CheckpointGate(net, SimpleNamespace(is_halting=True))
    allowed = [gate.allows()]
    net.bias.data[0] = math.nan if rank else 0.0
    allowed.append(gate.allows())
    gate.close()
    (folder / f"gate.{rank}.json").write_text(json.dumps(allowed))


def main(rank, folder):
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=60)
    )
    for options in JOBS:
        job(rank, folder, *options)
    replicated(rank, folder)
    mixed_precision(rank, folder)
    late_collective(rank, folder)
    distributed.barrier()
    broken_shard(rank, folder)
    for way in ("fsdp", "tp"):
        healthy_shards(rank, folder, way)
    for options in SHARDED_FAULTS:
        faulty_shards(rank, folder, *options)
    distributed.barrier()


if __name__ == "__main__":
    child = os.fork()
    try:
        main(0 if child else 1, Path(sys.argv[1]))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
