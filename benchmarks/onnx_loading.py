"""How long `gw.load` and a tidying rewrite take on ONNX: python -m benchmarks.onnx_loading"""

import time

import graphwidget as gw
from benchmarks._models import generated_model, real_model


def best_seconds(work, subject):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work(subject)
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    passes = gw.rewrite
    tidy = passes.Pipeline(
        [passes.remove_identities, passes.merge_common_subexpressions, passes.remove_dead_nodes]
    )
    print("| Model | `gw.load` | Target | Tensors with a rank | Three tidying passes |")
    print("| --- " * 5 + "|")
    for title, path, target in (
        ("MiniLM", real_model("minilm"), 0.1),
        ("Kokoro", real_model("kokoro"), 0.4),
        ("Piper", real_model("piper"), 0.4),
        ("Generated, 10,000 nodes", generated_model(10_000), 0.15),
    ):
        graph = gw.load(path)
        print(
            f"| {title} | {best_seconds(gw.load, path):.2f} s | {target} s "
            f"| {graph.tensors['shape'].notna().mean():.0%} | {best_seconds(tidy, graph):.2f} s |"
        )


if __name__ == "__main__":
    main()
