"""Small models and loops that the PyTorch recorder's tests share."""

import torch
from torch import nn

import graphwidget as gw
from graphwidget.recorders.contract import Plan
from graphwidget.recorders.pytorch import make_recorder
from tests.invariants import check_invariants


class Block(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.up, self.relu, self.down = nn.Linear(width, 8), nn.ReLU(), nn.Linear(8, width)

    def forward(self, x):
        return x + self.down(self.relu(self.up(x)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


def captured(source, /, *args, **kwargs):
    run = gw.capture(source, *args, **kwargs)
    check_invariants(run.graph)
    return run


def recorded(model, work, **plan):
    """The `Step` of `work()`, straight from the recorder."""
    recorder = make_recorder(model, Plan(**plan))
    recorder.begin_step(0)
    try:
        work()
        step = recorder.end_step()
    finally:
        recorder.stop()
    check_invariants(step.graph)
    return step


def train(model, optimizer, x):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    return loss


def names_of(step, tensors):
    return [step.graph.columns.tensor_name(tensor) for tensor in tensors]


def default_device():
    return torch.get_default_device().type


def as_array(tensor):
    return tensor.detach().clone().numpy()


_ZERO_GRAD = torch.optim.Optimizer.zero_grad


def nothing_is_installed():
    from torch.nn.modules import module
    from torch.optim import optimizer

    return not (
        torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch.utils._python_dispatch.is_in_torch_dispatch_mode()
        or module._global_forward_pre_hooks
        or module._global_forward_hooks
        or module._global_forward_hooks_always_called
        or optimizer._global_optimizer_pre_hooks
        or optimizer._global_optimizer_post_hooks
        or "tolist" in vars(torch.Tensor)
        or hasattr(torch.Tensor.__dlpack__, "__wrapped__")
        or optimizer.Optimizer.zero_grad is not _ZERO_GRAD
    )


def llama_70b():
    """Make it on the meta device."""
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=8192,
        intermediate_size=28672,
        num_hidden_layers=80,
        num_attention_heads=64,
        num_key_value_heads=8,
    )
    return transformers.LlamaForCausalLM(config)
