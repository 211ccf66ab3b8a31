"""An aggregated graph: a parameter group stands aside, and a chip stands in for its edges."""

from pathlib import Path

import pytest

import graphwidget as gw
from tests.browser.driving import boxes, click_box, host, in_view

pytest.importorskip("playwright.sync_api")

TRAINING = Path(__file__).parents[1] / "fixtures" / "mindspore" / "training.pb"
OPTIMIZER = "Default/optimizer-Momentum"


def test_a_parameter_group_is_joined_to_its_users_by_a_chip(show):
    graph = gw.load(TRAINING).aggregate(4)
    table = graph.list_nodes(OPTIMIZER, detail=True)
    (group,) = table.index[table["independent_layout"]]
    (users,) = [name for name in table.loc[group, "proxy_output"] if "ApplyMomentum" in name]
    widget = graph.show(scope=OPTIMIZER, expanded=[])
    page = show(widget)
    drawn = boxes(page)
    assert drawn[group]["kind"] == drawn[users]["kind"] == "scope"
    assert in_view(page, drawn[group])
    chip = {"text": f"↤ {drawn[group]['title']}", "target": users}
    assert chip in host(page).evaluate("host => host.chips()")

    click_box(page, group, double=True)
    page.kernel.wait_until(lambda: group in widget.expanded or widget.scope == group)
    assert f"{group}/fc1.weight" in boxes(page)
