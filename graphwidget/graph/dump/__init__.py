"""Any graph as text, in the readable form of Huawei's CANN."""

from graphwidget.graph.dump.writer import dump_lines, dump_text

__all__ = ["dump_lines", "dump_text"]
