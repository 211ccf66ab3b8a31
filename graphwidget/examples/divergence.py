"""A training job that goes wrong by itself."""

from __future__ import annotations

from typing import Any, NamedTuple

from graphwidget.formats.registry import require


class Training(NamedTuple):
    model: Any  # a torch.nn.Module: tokens in, loss out
    optimizer: Any
    batches: list[Any]


def diverging_transformer(*, learning_rate: float = 0.4, steps: int = 40) -> Training:
    """A masked float16 transformer, its optimizer and its batches. Needs PyTorch.

    Nothing is planted: at the default learning rate the weights grow until a layer overflows and
    the loss is NaN. At 1e-3 it learns.
    """
    torch = require("torch", "torch", "The diverging transformer")
    from graphwidget.examples.masked_decoder import LENGTH, VOCABULARY, Decoder

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = Decoder()
        starts = torch.randint(VOCABULARY, (steps, 4, 1))
    tokens = (starts + 3 * torch.arange(LENGTH + 1)) % VOCABULARY
    return Training(model, torch.optim.Adam(model.parameters(), lr=learning_rate), list(tokens))
