"""What a user does with a graph or a run. Readers leave much of a file until it is asked for."""

from contextlib import suppress
from pathlib import Path

import graphwidget as gw

_MOST_NODES = 300
_LARGEST_VALUE = 1 << 20  # A file may rightly describe a constant that fills the memory.


def use_graph(graph: gw.Graph, thorough: bool) -> None:
    from graphwidget.widget.node_details import describe_node

    columns = graph.columns
    for node in range(0, len(columns), 1 + len(columns) // _MOST_NODES):
        with suppress(gw.GraphError):
            describe_node(columns, node)
        if all(columns.tensor_elements[t] < _LARGEST_VALUE for t in columns.outputs(node)):
            with suppress(gw.GraphError):
                columns.details.value(node)
    if thorough:
        for use in (
            lambda: (repr(graph), graph.nodes, graph.edges, graph.tensors, graph.list_nodes()),
            lambda: [graph.upstream(name) for name in columns.names[-1:]],
            lambda: graph.show().close(),
            lambda: graph.readable_dump(shapes=True),
            lambda: graph.device_shapes("tpu-v5e"),
            graph.device_shapes,
        ):
            with suppress(gw.GraphError):
                use()


def use_run(folder: Path, thorough: bool) -> None:
    run = gw.load_run(folder)
    for number in run.step_numbers[-3:]:
        with suppress(gw.GraphError):
            step = run.step_at(number)
            use_graph(run.graph_at(number), thorough=False)
            for tensor in range(min(len(step.stats), _MOST_NODES)):
                with suppress(gw.GraphError):
                    run.read(step, tensor)
    uses = [lambda: (repr(run), run.notes, run.error, run.store.hits())]
    if thorough:
        uses += [run.stats, run.history, run.device_shapes, lambda: run.hits]
        uses += [lambda: repr(run.why()), lambda: run.range_check("float16")]
        uses += [lambda: run.check(gw.Watch("nan")), lambda: run.save(folder / "copy")]
        uses += [lambda: run.show().close(), lambda: use_graph(run.graph, thorough)]
    for use in uses:
        with suppress(gw.GraphError):
            use()
