"""How long 100,000 HLO instructions take to load: python -m benchmarks.hlo"""

import tempfile
import time
from pathlib import Path

import graphwidget as gw

INSTRUCTIONS = 100_000
TARGET_SECONDS = 5.0
# As long as the TPU compiler's, which makes up most of a real dump.
_CONFIG = (
    '{"flag_configs":[],"window_config":{"kernel_window_bounds":["7","1"],"output_window_bounds":'
    '["1","1"],"input_window_bounds":["1","1"],"estimated_cycles":"1296","iteration_bounds":'
    '["1","1"],"cost_model_type":"COST_MODEL_TYPE_INVALID","is_mask":false},'
    '"scoped_memory_configs":[],"used_scoped_memory_configs":[{"memory_space":"1","offset":"0",'
    '"size":"139264"}],"retry_config":{"retry_count":"0"},"aliasing_operands":{"lists":[]}}'
)


def _shape(step: int) -> str:
    return f"bf16[8,{64 + step // 200},96]{{2,1,0:T(8,128)(2,1)}}"


def _metadata(step: int, op: str) -> str:
    scope = f"layer_{step // 40}/block_{step // 8 % 5}"
    return (
        f'metadata={{op_name="jit(step)/jvp({scope})/{op}" source_file="m.py" source_line={step}}}'
    )


def fused_module() -> str:
    """A compiled module: a chain of fusions with four members each."""
    fusions, entry = [], [f"  %v0 = {_shape(0)} parameter(0)"]
    for step in range(1, INSTRUCTIONS // 5 + 1):
        shape = _shape(step)
        fusions.append(
            f"%fused.{step} (a.{step}: bf16[8], b.{step}: bf16[8]) -> bf16[8] {{\n"
            f"  %a.{step} = {shape} parameter(0)\n  %b.{step} = {shape} parameter(1)\n"
            f"  %m.{step} = {shape} multiply(%a.{step}, %b.{step}), {_metadata(step, 'mul')}\n"
            f"  ROOT %t.{step} = {shape} tanh(%m.{step}), {_metadata(step, 'tanh')}\n}}\n"
        )
        entry.append(
            f"  %v{step} = {shape} fusion(%v{step - 1}, %v{max(step - 8, 0)}), kind=kLoop, "
            f"calls=%fused.{step}, {_metadata(step, 'tanh')}, backend_config={_CONFIG}"
        )
    return "\n".join(["HloModule m, is_scheduled=true", *fusions, "ENTRY %main {", *entry, "}"])


def flat_module() -> str:
    """One computation in the older syntax, which repeats each operand's shape."""
    lines = [f"  %v0 = {_shape(0)} parameter(0)"]
    for step in range(1, INSTRUCTIONS):
        shape = _shape(step)
        operands = f"{shape} %v{step - 1}, {shape} %v{max(step - 8, 0)}"
        lines.append(f"  %v{step} = {shape} add({operands}), {_metadata(step, 'add')}")
    return "\n".join(["HloModule m", "ENTRY %main {", *lines, "}"])


def main() -> None:
    print("| HLO text | Size | Load | Target | device_shapes() |")
    print("| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "module.hlo"
        for title, make in (("in 20,000 fusions", fused_module), ("in one chain", flat_module)):
            path.write_text(make())
            start = time.perf_counter()
            graph = gw.load(path)
            loaded = time.perf_counter()
            rows = len(graph.device_shapes())
            print(
                f"| {rows:,} instructions {title} | {path.stat().st_size / 1e6:.0f} MB "
                f"| {loaded - start:.2f} s | under {TARGET_SECONDS:.0f} s "
                f"| {time.perf_counter() - loaded:.2f} s |"
            )


if __name__ == "__main__":
    main()
