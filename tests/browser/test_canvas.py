import itertools

import numpy as np
import pandas as pd
import pytest

import graphwidget as gw
from tests.browser.driving import boxes, click_box, host, in_view, ready
from tests.graph.samples import MATRIX, graph_with_bodies, layered_graph, small_graph

expect = pytest.importorskip("playwright.sync_api").expect


def kinds(page):
    return {box["title"]: box["kind"] for box in boxes(page).values()}


def test_the_first_screen_shows_the_whole_model_readably(show):
    page = show(gw.show(gw.examples.transformer()))
    drawn = boxes(page)
    assert kinds(page)["layer.0 – 3"] == "stack"
    assert {"embeddings", "head"} <= drawn.keys()
    assert all(in_view(page, box) and box["zoom"] > 0.65 for box in drawn.values())
    expect(host(page)).to_have_attribute("data-boxes", str(len(drawn)))


def test_the_selection_stays_in_view_when_the_canvas_shrinks(show):
    widget = gw.show(layered_graph(1, ops=60))
    page = show(widget)
    widget.focus("layer.0/Relu_40")
    ready(page)
    widget.height = 400
    page.kernel.wait_until(lambda: host(page).bounding_box()["height"] < 410)
    assert in_view(page, boxes(page)["layer.0/Relu_40"])


def test_a_long_chain_opens_readably_at_its_start(show):
    page = show(gw.show(layered_graph(1, ops=60)))
    assert in_view(page, boxes(page)["x"])
    assert boxes(page)["x"]["zoom"] > 0.65


def test_python_moves_the_view_and_a_click_reaches_python(show):
    widget = gw.show(gw.examples.transformer())
    page = show(widget)
    widget.focus("encoder/layer.2/attention/Softmax")
    assert in_view(page, boxes(page)["encoder/layer.2/attention/Softmax"])
    assert kinds(page)["layer.0 – 1"] == "stack"
    expect(page.get_by_role("treeitem", name="Softmax")).to_be_in_viewport()

    click_box(page, "encoder/layer.2/attention/MatMul_1")
    assert widget.selected == "encoder/layer.2/attention/MatMul_1"
    expect(host(page)).to_have_attribute("data-selected", widget.selected)


def test_a_scope_opens_and_closes_where_it_is(show):
    widget = gw.show(small_graph(), expanded=[])
    page = show(widget)
    page.get_by_role("application").focus()
    page.keyboard.press("-")
    page.keyboard.press("-")
    before = boxes(page)["block"]
    click_box(page, "block", double=True)
    after = boxes(page)["block"]
    assert widget.expanded == ["block"]
    assert after["y"] == pytest.approx(before["y"])
    assert after["x"] + after["width"] / 2 == pytest.approx(before["x"] + before["width"] / 2)
    click_box(page, "block", double=True)
    assert widget.expanded == []


def test_a_stack_unfolds_and_folds_again(show):
    page = show(gw.show(layered_graph(5)))
    click_box(page, "layer.0")
    assert [kinds(page)[f"layer.{i}"] for i in range(5)] == ["scope"] * 5
    page.get_by_role("treeitem", name="layer.0 – 4").click()
    assert kinds(page)["layer.0 – 4"] == "stack"


def test_no_two_boxes_overlap_with_every_scope_open(show):
    graph = gw.load(gw.examples.transformer(layers=2))
    scopes = graph.search().query("type == 'name_scope'").index
    drawn = boxes(show(graph.show(expanded=scopes, simplify=False)))
    solid = [box for box in drawn.values() if box["kind"] != "open"]
    assert {box["name"] for box in solid} >= set(graph.nodes.query("kind == 'op'").index)
    for a, b in itertools.combinations(solid, 2):
        assert any(
            a[at] + a[size] <= b[at] or b[at] + b[size] <= a[at]
            for at, size in (("x", "width"), ("y", "height"))
        )


def plumbing():
    b = gw.GraphBuilder("plumbing")
    b.add("x", "Data", kind="input", outputs=[MATRIX])
    b.add("unused", "Data", kind="input")
    b.add("two", "Const", kind="constant", value=2)
    b.add("shape", "Shape", ["x"])
    b.add("doubled", "Mul", ["shape", "two"])
    b.add("q", "QuantizeLinear", ["x", "two"], outputs=[("int8", (2, 2))])
    b.add("dq", "DequantizeLinear", ["q", "two"], outputs=[MATRIX])
    b.add("reshape", "Reshape", ["dq", "doubled"])
    b.add("fc/weight", "Parameter", kind="parameter", value=np.ones((3, 4)))
    b.add("fc/MatMul", "MatMul", ["reshape", "fc/weight"])
    return b.build(["fc/MatMul"])


def test_simplify_folds_plumbing_and_focus_reveals_it(show):
    widget = plumbing().show()
    page = show(widget)
    drawn = boxes(page)
    assert drawn.keys() == {"x", "reshape", "fc", "1 unused input", "output ↦"}
    assert drawn["reshape"]["lines"] == ["shape · 2 ops"]
    assert drawn["fc"]["subtitle"] == "MatMul · W 3×4"
    for hidden in ("doubled", "q", "unused"):
        widget.focus(hidden)
        assert in_view(page, boxes(page)[hidden])
    widget.simplify = False
    widget.focus("fc/weight")
    assert boxes(page).keys() >= {"shape", "doubled", "q", "dq", "unused"}
    assert boxes(page)["fc/MatMul"]["lines"] == ["weight 3×4"]


def test_an_op_with_bodies_opens_like_a_scope(show):
    widget = graph_with_bodies().show()
    page = show(widget)
    widget.focus("a/If/else_branch/Exp")
    assert kinds(page)["else_branch"] == "open"
    assert in_view(page, boxes(page)["a/If/else_branch/Exp"])


@pytest.mark.parametrize("layers", [5, 3_000], ids=["in the browser", "in the kernel"])
def test_a_trace_passes_through_closed_scopes(show, layers):
    widget = layered_graph(layers).show(trace="inputs")
    page = show(widget)
    widget.focus("layer.2/Relu_1")
    for direction, expected in (("inputs", True), ("outputs", False)):
        widget.trace = direction
        page.wait_for_function(
            "([host, on]) => host.boxes().find(box => box.name === 'x')?.traced === on",
            arg=[host(page).element_handle(), expected],
        )
        traced = {name: box["traced"] for name, box in boxes(page).items()}
        assert traced["layer.0"] is traced["layer.2/MatMul_0"] is expected
        assert traced["layer.3"] is traced["layer.2/Add_2"] is not expected


def test_colours_roll_up_through_stacks_with_a_legend(show):
    widget = layered_graph(4).show()
    page = show(widget)
    widget.color = pd.Series({"layer.2/Relu_1": 7.0, "layer.0/Add_2": 1.0}, name="error")
    expect(page.locator(".legend")).to_contain_text("error")
    assert boxes(page)["layer.0"]["value"] == 7
    page.get_by_label("Colour").select_option("bytes")
    page.kernel.wait_until(lambda: isinstance(widget.color, str))
    expect(page.locator(".legend")).to_contain_text("Bytes")
    assert boxes(page)["layer.0"]["subtitle"] == "× 4 · 192 B"


def test_the_wheel_scrolls_the_notebook_until_the_widget_has_focus(show):
    page = show(gw.show(small_graph()))
    canvas = page.get_by_role("application")
    is_taken = "c => !c.dispatchEvent(new WheelEvent('wheel', {deltaY: 50, cancelable: true}))"
    before = boxes(page)["x"]
    assert not canvas.evaluate(is_taken)
    canvas.focus()
    assert canvas.evaluate(is_taken)
    assert boxes(page)["x"]["y"] == pytest.approx(before["y"] - 50)
    page.get_by_role("button", name="Fit").click()
    assert boxes(page)["x"]["y"] == pytest.approx(before["y"])


def test_layout_falls_back_to_the_main_thread(show):
    # Too large to be laid out without asking for a worker.
    graph, scopes = layered_graph(6, ops=20), [f"layer.{number}" for number in range(6)]
    first = gw.show(graph, expanded=scopes)
    page = show(first)
    assert len(page.workers) == 1
    page.evaluate("() => { window.Worker = class { constructor() { throw new Error('no'); } }; }")
    page.kernel.display(gw.show(graph, expanded=scopes))
    assert boxes(page, 1).keys() == boxes(page, 0).keys()
    with page.workers[0].expect_event("close"):
        first.close()
        page.kernel.settle()
    ready(page)


def test_tensors_saved_for_the_backward_pass_do_not_widen_the_forward_picture(show):
    def width(with_backward):
        b = gw.GraphBuilder("training")
        made = [b.add("x", "Data", kind="input")]
        for i in range(6):
            made.append(b.add(f"model/relu{i}", "Relu", made[-1:]))
        gradient = b.add("loss", "Sum", made[-1:])
        for i, saved in enumerate(reversed(made) if with_backward else []):
            gradient = b.add(f"gradients/step{i}", "ReluGrad", [gradient, saved])
        box = boxes(show(b.build().show(expanded=["model"])))["model"]
        return box["width"] / box["zoom"]

    assert width(with_backward=True) == pytest.approx(width(with_backward=False))
