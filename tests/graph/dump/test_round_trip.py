import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import graphwidget as gw
from graphwidget.graph.assemble import assemble
from graphwidget.graph.draft import Draft, Kind
from graphwidget.graph.dump.vocabulary import DataType
from graphwidget.graph.tensor_type import TensorType
from tests.round_trip import check_round_trip

PIECES = [
    *'ab/%"\\()[]{},:=?e0é\ufffd\0',
    *["ret", "ret_1", "_0", "_5", "[1]", ".a"],
    *[" ", ", ", " : ", ": ", "\n", "\r", "\t", "\u2028", "))", "})", "] (", '", k: ', '"}'],
    *["_graph_0", "_input_3", "), attrs = {", " [#users=1] = ", "DT_FLOAT", "value", "Data"],
]
texts = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
scalars = st.one_of(
    st.booleans(), st.integers(), st.floats(), texts, texts.map(DataType), st.none()
)
arrays = st.builds(
    lambda items, dtype: np.array(items).astype(dtype),
    st.lists(st.integers(-3, 300), max_size=8),
    st.sampled_from(["int64", "uint64", "float16", "bool", "complex64"]),
)
values = st.one_of(
    scalars, arrays, st.lists(scalars, max_size=3), st.lists(st.lists(st.integers(), max_size=2))
)
dims = st.one_of(st.none(), st.integers(0, 9), texts.filter(bool))
types = st.builds(TensorType, st.none() | texts, st.none() | st.lists(dims, max_size=3).map(tuple))
nodes = st.fixed_dictionaries(
    {
        "path": texts,
        "op": texts | st.sampled_from(["NetOutput", "Const"]),
        "kind": st.sampled_from(Kind),
        "outputs": st.lists(types, max_size=3),
        "attrs": st.dictionaries(texts, values, max_size=3),
        "value": st.none() | arrays,
        "input_names": st.lists(texts, max_size=3),
    }
)
picks = st.lists(st.integers(-1, 30), max_size=3)
calls = st.lists(st.tuples(st.integers(0, 3), texts), max_size=2)
functions = st.tuples(
    texts, st.lists(st.tuples(nodes, picks, calls), max_size=3), picks, st.booleans()
)


def build(library, top_count):
    """Each function may call later ones, and reads its own values or also those around it."""
    draft = Draft(library[0][0], "test")
    pending = [(n, draft.add_body(library[n][0]), []) for n in range(min(top_count, len(library)))]
    while pending:
        number, body, outer = pending.pop()
        _, lines, results, captures = library[number]
        added = [draft.add_node(body=body, **options) for options, _, _ in lines]
        visible = [*range(added[0][1], len(draft.tensor_types))] if added else []
        visible += outer if captures else []
        for (node, _), (_, reads, called) in zip(added, lines, strict=True):
            draft.connect(
                node, [visible[n % len(visible)] if n >= 0 and visible else -1 for n in reads]
            )
            for callee, label in called:
                if number < callee < len(library):
                    inner = draft.add_body(library[callee][0], owner=node, label=label)
                    pending.append((callee, inner, visible))
        draft.bodies[body].outputs = [visible[n % len(visible)] for n in results if visible]
    return gw.Graph(assemble(draft))


@settings(
    max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
@given(st.lists(functions, min_size=1, max_size=4), st.integers(1, 2))
def test_any_graph_with_any_names_survives_the_round_trip(library, top_count):
    check_round_trip(build(library, top_count))
