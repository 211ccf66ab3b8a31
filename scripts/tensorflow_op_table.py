"""Writes graphwidget/formats/tensorflow/op_table.txt from the installed TensorFlow's registry."""

from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session as session

from graphwidget.formats.tensorflow import op_definitions


def main() -> None:
    ops = op_def_pb2.OpList.FromString(session.TF_GetBuffer(session.TF_GetAllOpList())).op
    lines = [f"# op|inputs|outputs|attributes, from TensorFlow {tf.__version__} (Apache-2.0)"]
    lines += sorted(f"{op.name}|{op_definitions.table_entry(op)}" for op in ops)
    Path(op_definitions.__file__).with_name("op_table.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
