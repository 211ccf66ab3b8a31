"""A small causal transformer that computes in float16. Importing this imports PyTorch."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import nn

VOCABULARY, WIDTH, HEADS, LENGTH = 64, 64, 4, 16
_Module: Any = nn.Module


class Attention(_Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Any, future: Any) -> Any:
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        scores = (q / math.sqrt(WIDTH / HEADS)) @ k.transpose(-2, -1)
        weights = scores.masked_fill(future, -math.inf).softmax(dim=-1)
        return self.out((weights @ v).transpose(1, 2).flatten(2))


class MLP(_Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(WIDTH, 8 * WIDTH)
        self.gelu = nn.GELU()
        self.down = nn.Linear(8 * WIDTH, WIDTH)

    def forward(self, x: Any) -> Any:
        return self.down(self.gelu(self.up(x)))


class Block(_Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.attn_norm = nn.LayerNorm(WIDTH, elementwise_affine=False)
        self.attn = Attention()
        self.mlp_norm = nn.LayerNorm(WIDTH)
        self.mlp = MLP()

    def forward(self, x: Any, future: Any) -> Any:
        x = x + self.attn(self.attn_norm(x), future)
        return x + self.mlp(self.mlp_norm(x))


class Decoder(_Module):  # type: ignore[misc]
    """Returns the loss of predicting each token from those before it."""

    def __init__(self, layers: int = 4) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Block() for _ in range(layers))
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.register_buffer("future", torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1))

    def forward(self, tokens: Any) -> Any:
        with torch.autocast(tokens.device.type, dtype=torch.float16):
            x = self.embed(tokens[:, :-1])
            for layer in self.layers:
                x = layer(x, self.future)
            logits = self.head(self.norm(x))
        return nn.functional.cross_entropy(logits.float().flatten(0, 1), tokens[:, 1:].flatten())
