"""Records an ONNX model by running it in ONNX Runtime with every tensor made an output."""

from graphwidget.recorders.onnx_runtime.recorder import OnnxRecorder as make_recorder

__all__ = ["make_recorder"]
