"""The promise that every reader's graph keeps: dump, load, dump gives the same bytes."""

import graphwidget as gw


def check_round_trip(graph, scopes=4):
    """Checks the whole graph and a spread of its scopes, with and without shapes."""
    names = graph.columns.hierarchy.names
    for scope in names[:: max(1, len(names) // scopes)] if scopes else [""]:
        for shapes in (False, True):
            text = graph.readable_dump(scope, shapes=shapes)
            assert gw.load(text.encode()).readable_dump(shapes=shapes) == text, scope
