"""Small models made in code, for the README and tutorials."""

from graphwidget.examples.divergence import diverging_transformer
from graphwidget.examples.onnx_encoder import transformer

__all__ = ["diverging_transformer", "transformer"]
