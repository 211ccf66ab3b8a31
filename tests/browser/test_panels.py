import pytest

import graphwidget as gw
from tests.browser.driving import boxes, host, ready
from tests.graph.samples import layered_graph, random_graph, small_graph

expect = pytest.importorskip("playwright.sync_api").expect


def column(page, number):
    return page.get_by_role("grid").locator(f"tbody td:nth-child({number})")


def test_the_history_table_equals_the_dataframe(show):
    graph, _ = random_graph(1)
    widget = graph.show()
    page = show(widget)
    names = [*graph.nodes.index[-6:], "a", "b/c"]
    for depth, name in enumerate(names):
        widget.selected = name
        page.get_by_label("Depth").fill(str(depth % 4))
        page.kernel.wait_until(lambda depth=depth: widget.depth == depth % 4)
        expect(column(page, 2)).to_have_text(list(widget.get_tensor_history().index))


def test_a_history_row_jumps_to_its_node_and_back_returns(show):
    widget = small_graph().show(selected="square")
    page = show(widget)
    page.get_by_role("row", name="block/add:0").click()
    page.kernel.wait_until(lambda: widget.selected == "block/add")
    page.get_by_role("button", name="Back").click()
    page.kernel.wait_until(lambda: widget.selected == "square")
    page.get_by_role("button", name="Forward").click()
    page.kernel.wait_until(lambda: widget.selected == "block/add")


def test_details_and_the_sortable_listing(show):
    widget = small_graph().show(selected="fc/MatMul")
    page = show(widget)
    page.get_by_role("tab", name="Details").click()
    expect(page.get_by_role("tabpanel")).to_contain_text("axes[0]")
    widget.selected = None
    page.get_by_role("tab", name="Nodes").click()
    expect(column(page, 1)).to_have_text(list(widget.list_nodes().index))
    page.get_by_role("button", name="ops", exact=True).click()
    expect(column(page, 1)).to_have_text(["block", "fc", "square", "x"])


@pytest.mark.parametrize("layers", [12, 3_000], ids=["in the browser", "in the kernel"])
def test_search_by_text_regex_and_op(show, layers):
    widget = layered_graph(layers).show()
    page = show(widget)
    field, graph = page.get_by_role("searchbox"), widget.graph
    for query, expected in (
        ("R.11/", graph.search("R.11/")),
        ("op:relu .1", graph.search(".1", op="Relu")),
        (r"/\.[34]/add/", graph.search(r"\.[34]/add", regex=True)),
    ):
        field.fill(query)
        expect(page.locator(".found")).to_contain_text(f"{len(expected):,} found")
        page.kernel.wait_until(lambda query=query: widget.query == query)
    field.press("Enter")
    page.kernel.wait_until(lambda: widget.selected == "layer.3/Add_2")
    page.get_by_role("button", name="Next match").click()
    page.kernel.wait_until(lambda: widget.selected == "layer.4/Add_2")
    widget.query = "/(/"
    expect(field).to_have_value("/(/")
    expect(page.get_by_role("alert")).to_contain_text("not a valid regex")


def test_the_keyboard_walks_edges_and_the_tree(show):
    widget = small_graph().show(expanded=[])
    page = show(widget)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
            ready(page)

    page.get_by_role("application").focus()
    press("ArrowDown", "ArrowDown", "ArrowDown")
    assert widget.selected == "block"
    press("Enter", "ArrowUp", "ArrowDown")
    assert widget.selected == "block/split"
    press("d")
    assert widget.scope == "block"
    press("u", "t", "s", "?")
    assert (widget.scope, widget.trace, widget.simplify) == ("", "inputs", False)
    expect(page.get_by_role("dialog", name="Keys")).to_be_visible()
    press("Escape", "c")

    page.get_by_role("tree").focus()
    press("Home", "ArrowDown", "ArrowDown", "ArrowRight", "ArrowDown", "Enter")
    assert (widget.expanded, widget.selected) == (["block"], "block/split")
    press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    press("Escape")
    expect(page.get_by_role("searchbox")).not_to_be_focused()


def test_theme_and_height_follow_python_and_the_host(show):
    widget = small_graph().show()
    page = show(widget, dark=True)
    expect(host(page)).to_have_attribute("data-theme", "dark")
    page.evaluate("document.body.classList.add('vscode-light')")
    expect(host(page)).to_have_attribute("data-theme", "light")
    widget.theme, widget.height = "dark", 400
    expect(host(page)).to_have_attribute("data-theme", "dark")
    expect(host(page)).to_have_css("height", "400px")


def test_panes_resize_and_nothing_spills_at_700_px(show):
    page = show(gw.show(gw.examples.transformer(), selected="encoder/layer.1/mlp/Gelu"), width=700)
    ready(page)
    for part in (".shell", ".toolbar", ".tabbar", ".tab"):
        assert page.locator(part).evaluate("e => e.scrollWidth <= e.clientWidth"), part
    width = page.get_by_role("tree").bounding_box()["width"]
    handle = page.get_by_label("Tree width").bounding_box()
    page.mouse.move(handle["x"], handle["y"] + 50)
    page.mouse.down()
    page.mouse.move(handle["x"] + 60, handle["y"] + 50)
    page.mouse.up()
    assert page.get_by_role("tree").bounding_box()["width"] == pytest.approx(width + 60, abs=2)
    page.get_by_role("button", name="View").click()
    page.get_by_role("button", name="Full screen").click()
    page.wait_for_function("document.fullscreenElement?.className === 'graphwidget'")


def test_two_views_move_together_and_two_widgets_apart(show):
    one, other = small_graph().show(expanded=[]), small_graph().show(expanded=[])
    page = show(one)
    page.kernel.display(one)
    page.kernel.display(other)
    ready(page, 2)
    host(page, 1).get_by_role("treeitem", name="block").click()
    page.kernel.wait_until(lambda: one.selected == "block")
    assert "block/add" in boxes(page, 0)
    assert "block/add" not in boxes(page, 2)
    assert other.selected is None


def test_the_tree_shows_the_inside_of_the_scope_that_fills_the_canvas(show):
    widget = gw.show(gw.examples.transformer(), expanded=[], scope="encoder/layer.1")
    page = show(widget)
    expect(page.get_by_role("treeitem", name="attention", exact=True)).to_be_visible()
    page.get_by_role("treeitem", name="layer.1", exact=True).locator(".chevron").click()
    page.kernel.wait_until(lambda: widget.scope == "encoder")
    expect(page.get_by_role("treeitem", name="attention", exact=True)).to_have_count(0)
