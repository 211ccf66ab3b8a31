"""The fields that are read from debugger and summary graphs, and from MindIR."""

from __future__ import annotations

from functools import cache
from typing import Any

from graphwidget.formats.protobuf_schema import declare_messages

DATA_TYPES = dict(
    enumerate(
        """UNDEFINED BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 FLOAT32 FLOAT64
        STRING TENSOR GRAPH BOOLS INTS8 INTS16 INTS32 INTS64 UINTS8 UINTS16 UINTS32 UINTS64 FLOATS16
        FLOATS32 FLOATS64 STRINGS TENSORS GRAPHS TUPLE LIST DICT NONE SYM_INST BASE_INT BASE_UINT
        BASE_FLOAT TYPE ANY REFKEY REF COMPLEX64 COMPLEX128 BASE_COMPLEX BFLOAT16 BFLOATS16 INT4
        SLICE""".split()  # noqa: SIM905
    )
)
_ENUMS = {
    "DataType": {f"DT_{name}": number for number, name in DATA_TYPES.items()},
    "EdgeType": {"DATA_EDGE": 0, "CONTROL_EDGE": 1},
}
_SUMMARY_TENSOR = """repeated int64 dims = 1; DataType data_type = 2; repeated float float_data = 3;
    repeated int32 int32_data = 4; repeated int64 int64_data = 5; repeated double double_data = 6;
    repeated uint64 uint64_data = 7; bytes raw_data = 8"""


@cache
def graph_messages(*, by_name: bool = False) -> dict[str, Any]:
    """The two flavours number a tensor's fields differently, so in binary it stays bytes.

    JSON and text go `by_name`, where one message serves both.
    """
    tensor = "SummaryTensor" if by_name else "bytes"
    messages = {
        "Model": """int64 ir_version = 1; string domain = 2; int64 model_version = 3;
            Graph graph = 4""",
        "Event": "Graph graph_def = 4",
        "Graph": """repeated Node node = 1; string name = 2; repeated Parameter parameters = 3;
            repeated Parameter outputs = 4; repeated NamedValue const_vals = 5;
            string root_name = 6""",
        "Node": """repeated Input input = 1; string name = 2; string op_type = 3; string scope = 4;
            repeated Attribute attribute = 5; Type output_type = 6; uint64 output_i = 7;
            string full_name = 8; bytes source_address = 9""".replace(
            "bytes", "string" if by_name else "bytes"
        ),
        "Input": "string name = 1; EdgeType type = 2",
        "Parameter": "string name = 1; Type type = 2; Value default_val = 3",
        "Attribute": "string name = 1; Value value = 2",
        "NamedValue": "string key = 1; Value value = 2; string full_name = 3",
        "Type": "DataType data_type = 1; TensorType tensor_type = 2; Sequence sequence_type = 3",
        "TensorType": "DataType elem_type = 1; Shape shape = 2",
        "Shape": "repeated Dimension dim = 1",
        "Dimension": "int64 size = 1; string name = 2",
        "Sequence": "repeated Type elem_types = 1",
        "Value": f"""DataType dtype = 1; bool bool_val = 2; int64 int_val = 3; uint64 uint_val = 4;
            float float_val = 5; double double_val = 6; string str_val = 7;
            {tensor} tensor_val = 8; Graph graph = 9; repeated bool bool_vals = 10;
            repeated int64 int_vals = 11; repeated uint64 uint_vals = 12;
            repeated float float_vals = 13; repeated double double_vals = 14;
            repeated string str_vals = 15; repeated {tensor} tensor_vals = 16;
            repeated Graph graphs = 17; repeated Value values = 18;
            repeated NamedValue dict_val = 19; Type type_val = 20""",
        "SummaryTensor": f"{_SUMMARY_TENSOR}; bytes tensor_content = 100",
        "DebuggerTensor": "bytes tensor_content = 3; repeated int64 dims = 4; int32 data_type = 5",
    }
    return declare_messages(messages, _ENUMS)


@cache
def mindir_messages() -> dict[str, Any]:
    return declare_messages(
        {
            "Model": """string ir_version = 1; string producer_name = 2;
                string producer_version = 3; string model_version = 5; Graph graph = 7;
                repeated Graph functions = 8; repeated Primitive primitives = 12""",
            "Primitive": "string name = 1; string op_type = 2; repeated Attribute attribute = 3",
            "Graph": """repeated Node node = 1; string name = 2; repeated Tensor parameter = 3;
                repeated ValueInfo input = 5; repeated ValueInfo output = 6""",
            "Node": """repeated string input = 1; repeated string output = 2; string name = 3;
                string op_type = 4; repeated Attribute attribute = 5; string domain = 7""",
            "ValueInfo": "string name = 1; repeated Tensor tensor = 2; Attribute attr_info = 5",
            "Tensor": """repeated int64 dims = 1; int32 data_type = 2;
                repeated float float_data = 3; repeated int32 int32_data = 4;
                repeated int64 int64_data = 6; string name = 7; bytes raw_data = 9;
                repeated double double_data = 10; repeated uint64 uint64_data = 11;
                External external_data = 12; int32 compression_type = 16""",
            "External": "string location = 1; int64 offset = 2; int64 length = 3",
            "Attribute": """string name = 1; float f = 2; int64 i = 3; double d = 4; bytes s = 5;
                Tensor t = 6; Graph g = 7; repeated float floats = 8; repeated double doubles = 9;
                repeated int64 ints = 10; repeated bytes strings = 11;
                repeated Tensor tensors = 12; string ref_attr_name = 15; int32 type = 16;
                repeated Attribute values = 17""",
        }
    )
