"""Time and memory of `gw.show` from 10,000 to 1,000,000 nodes, each in a fresh process."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks._models import generated_model, real_model

SIZES = [(10_000, False), (100_000, False), (1_000_000, False), (100_000, True)]


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def walk(path):
    import onnx

    graph = onnx.load(path).graph
    names, producers, edges = [], {}, []
    for number, node in enumerate(graph.node):
        names.append((node.name, node.op_type))
        edges += [(producers.get(name), number) for name in node.input]
        producers.update(dict.fromkeys(node.output, number))
    return names, edges


def measure(how, path):
    import graphwidget as gw

    gw.show(gw.examples.transformer(1)).close()
    before, start = peak_megabytes(), time.perf_counter()
    result = walk(path) if how == "walk" else gw.show(path)
    found = {"seconds": time.perf_counter() - start, "megabytes": peak_megabytes() - before}
    found["peak"] = peak_megabytes()
    if how == "draw":
        from tests.browser.bare_page import bare_pages
        from tests.browser.driving import ready

        with bare_pages() as show:
            page = show(gw.GraphBuilder("empty").build().show())
            page.kernel.remove_view(0)
            start = time.perf_counter()
            page.kernel.display(result)
            ready(page)
            found["drawn"] = time.perf_counter() - start
    print(json.dumps(found))


def in_fresh_process(how, path):
    command = [sys.executable, "-m", __spec__.name, how, str(path)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    print("| Nodes | `onnx.load` and a walk | `gw.show` | Ratio | Memory added | Then drawn in |")
    print("| --- " * 6 + "|")
    for nodes, flat in SIZES:
        path = generated_model(nodes, flat=flat)
        bare, ours = in_fresh_process("walk", path), in_fresh_process("draw", path)
        print(
            f"| {nodes:,} {'flat' if flat else 'scoped'} | {bare['seconds']:.2f} s "
            f"| {ours['seconds']:.2f} s | {ours['seconds'] / bare['seconds']:.1f}x "
            f"| {ours['megabytes']:,.0f} MB | {ours['drawn']:.2f} s |",
            flush=True,
        )
    print("\nTargets at 1,000,000 scoped and 100,000 flat nodes: 2.5x, 3 GB, 1 s.")
    bare, ours = (in_fresh_process(how, real_model("kokoro")) for how in ("walk", "show"))
    print(
        f"\nKokoro: peak memory grows by {ours['megabytes']:.0f} MB (target 150); "
        f"by {bare['megabytes']:.0f} MB with `onnx.load`."
    )


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
