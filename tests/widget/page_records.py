"""Pages as the browser reads them, with a dict for each item and wire."""

from base64 import b64decode
from itertools import islice

import numpy as np

from graphwidget.widget.picture.page_tables import page_tables


def _values(column):
    if isinstance(column, list):
        return column
    return np.frombuffer(b64decode(column["base64"]), f"<i{column['width']}").tolist()


def _cells(column):
    """(row, value) pairs."""
    if isinstance(column, list) or "width" in column:
        return enumerate(_values(column))
    if "picks" in column:
        return enumerate(column["values"][pick] for pick in _values(column["picks"]))
    if "counts" in column:
        flat = iter(_values(column["flat"]))
        return enumerate(list(islice(flat, count)) for count in _values(column["counts"]))
    rows = np.flatnonzero(_values(column["present"])).tolist()
    return zip(rows, (value for _, value in _cells(column["column"])), strict=True)


def _records(table, **shared):
    records = {}
    for field, column in table.items():
        for row, value in _cells(column):
            records.setdefault(row, dict(shared))[field] = value
    return [records[row] for row in range(len(records))]


def read_pages(tables):
    nodes = _records({"name": tables["nodeNames"], **tables["nodes"]})
    scopes = _records(tables["scopes"], kind="scope")
    producers = {"picks": tables["producers"], "values": tables["nodeNames"]}
    items = (nodes[row] if row >= 0 else scopes[~row] for row in _values(tables["items"]))
    wires = iter(_records({"node": producers, **tables["wires"]}))
    item_counts, wire_counts = _values(tables["itemCounts"]), _values(tables["wireCounts"])
    return [
        {
            "name": name,
            "training": tables["training"][page],
            "items": list(islice(items, item_counts[page])),
            "wires": list(islice(wires, wire_counts[page])),
        }
        for page, name in enumerate(tables["names"])
    ]


def page_of(picture, scope):
    return read_pages(page_tables(picture, [scope]))[0]
