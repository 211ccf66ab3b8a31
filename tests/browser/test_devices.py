from pathlib import Path

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

import graphwidget as gw
from tests.browser.chromium import new_page, wait_until_drawn
from tests.browser.driving import boxes, click_box, ready

LOOP = Path(__file__).parents[1] / "fixtures" / "hlo" / "tpu_loop.hlo"


def small_graph(batch=3):
    builder = gw.GraphBuilder("net")
    builder.add("x", "Data", kind="input", outputs=[("float32", (batch, 128))])
    builder.add("body/wide", "Dense", ["x"], outputs=[("float32", (batch, 1024))])
    builder.add("body/odd", "Dense", ["body/wide"], outputs=[("float32", (batch, 1025))])
    builder.add("head", "Dense", ["body/odd"], outputs=[("float32", (batch, 5))])
    return builder.build(["head"])


def open_tab(page):
    page.get_by_role("tab", name="Device shapes").click()
    return page.get_by_role("grid", name="Device shapes").locator("tbody tr")


def test_picking_a_device_sorts_tensors_by_estimated_waste(show):
    widget = gw.show(small_graph())
    page = show(widget)
    rows = open_tab(page)
    expect(page.get_by_role("tabpanel")).to_contain_text("Choose a device")
    page.get_by_role("combobox", name="Device").select_option("tpu-v5e")
    page.kernel.wait_until(lambda: widget.device == "tpu-v5e")
    expect(rows).to_contain_text(["body/odd:0", "body/wide:0", "head:0", "x:0"])
    expect(rows.first).to_contain_text("4×1152")
    expect(rows.first).to_contain_text("estimate")
    assert "peak" not in page.get_by_role("tabpanel").inner_html().lower()


def test_the_selected_tensor_is_drawn_inside_its_tiles(show):
    widget = gw.show(small_graph(), device="tpu-v5e")
    page = show(widget)
    click_box(page, "head")
    panel = page.get_by_role("complementary", name="Selected tensor")
    expect(panel).to_contain_text("axis 1 is padded from 5 to 128 by tile (4,128): 25.6x")
    values, padding = (
        panel.locator(f"rect.{part}").bounding_box() for part in ("values", "padding")
    )
    assert values["width"] / padding["width"] == pytest.approx(5 / 128, abs=0.005)
    assert values["height"] / padding["height"] == pytest.approx(3 / 4, abs=0.005)


def test_a_row_selects_its_node_and_the_list_stays(show):
    widget = gw.show(LOOP)
    page = show(widget)
    rows = open_tab(page)
    expect(rows).to_have_count(len(widget.graph.tensors))
    rows.filter(has_text="encoder/dense/fusion.1:0").click()
    page.kernel.wait_until(lambda: widget.selected == "encoder/dense/fusion.1")
    expect(page.get_by_role("complementary", name="Selected tensor")).to_contain_text("train.py:12")
    expect(rows).to_have_count(len(widget.graph.tensors))
    expect(rows.last).to_contain_text("no buffer")


def test_waste_rolls_up_onto_closed_scopes(show):
    widget = gw.show(LOOP, expanded=[])
    page = show(widget)
    open_tab(page)
    page.get_by_role("button", name="Colour by waste").click()
    page.kernel.wait_until(lambda: widget.color == "wasted_bytes")
    ready(page)
    assert boxes(page)["encoder"]["value"] == 2 * 1024 * 124 * 4  # the copy and the fusion


def test_symbolic_sizes_are_typed_in(show):
    widget = gw.show(small_graph("batch"), device="tpu-v5e")
    page = show(widget)
    expect(page.get_by_role("tabpanel")).to_contain_text("4 more of unknown size")
    page.get_by_role("spinbutton", name="batch").fill("7")
    page.keyboard.press("Enter")
    expect(page.get_by_role("tabpanel")).to_contain_text("8×1152")
    assert widget.device_shapes().loc["x:0", "device_dims"] == (8, 128)
    page.get_by_role("button", name="Copy as Python").click()
    copied = eval(page.evaluate("navigator.clipboard.readText()"), {"w": widget})
    assert copied.index[0] == "body/odd:0"


def test_an_exported_page_keeps_the_table(browser, tmp_path):
    gw.show(LOOP).save_html(tmp_path / "loop.html")
    page = new_page(browser, 1300, 800, False)
    page.goto((tmp_path / "loop.html").as_uri())
    wait_until_drawn(page)
    expect(open_tab(page).first).to_contain_text("496 KiB")
    page.context.close()
