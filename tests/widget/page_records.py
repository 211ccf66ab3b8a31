"""Pages as the browser reads them, with a dict for each item and wire."""

from itertools import islice

from graphwidget.widget.picture.page_tables import page_tables


def _cells(column):
    """(row, value) pairs."""
    if isinstance(column, list):
        return enumerate(column)
    if "picks" in column:
        return enumerate(column["values"][pick] for pick in column["picks"])
    if "counts" in column:
        flat = iter(column["flat"])
        return enumerate(list(islice(flat, count)) for count in column["counts"])
    return zip(column["rows"], (value for _, value in _cells(column["column"])), strict=True)


def _records(table, **shared):
    records = {}
    for field, column in table.items():
        for row, value in _cells(column):
            records.setdefault(row, dict(shared))[field] = value
    return [records[row] for row in range(len(records))]


def read_pages(tables):
    nodes, scopes = _records(tables["nodes"]), _records(tables["scopes"], kind="scope")
    items = (nodes[row] if row >= 0 else scopes[~row] for row in tables["items"])
    wires = iter(_records(tables["wires"]))
    return [
        {
            "name": name,
            "training": tables["training"][page],
            "items": list(islice(items, tables["itemCounts"][page])),
            "wires": list(islice(wires, tables["wireCounts"][page])),
        }
        for page, name in enumerate(tables["names"])
    ]


def page_of(picture, scope):
    return read_pages(page_tables(picture, [scope]))[0]
