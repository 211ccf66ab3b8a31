"""What is fuzzed: one target for each folder of sample files, and the smaller text parsers."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
_FIXTURES = ROOT / "tests/fixtures"
_LARGEST_SEED = 20_000
_TEXT_SEEDS = {
    "shape": [
        "bf16[2048,1,<=8,?]{0,1,3,2:T(4,*,128)(2,1)L(4)E(16)S(1)}",
        "(f32[]{:T(256)}, f32[]{:T(256)})",
    ],
    "memory_report": [
        "Largest program allocations in hbm:\n\n  1. Size: 4.00G\n"
        '     Operator: op_name="a/b" source_file="m.py" source_line=3\n'
        "     Shape: s32[8388608,8,4]{2,1,0:T(8,128)}\n     Unpadded size: 128.00M\n"
        "     XLA label: copy.1 = copy(x)\n     Allocation type: HLO temp\n"
    ],
}


def target_names() -> list[str]:
    folders = [path.name for path in sorted(_FIXTURES.iterdir()) if not path.name.startswith("run")]
    return [*folders, *_TEXT_SEEDS]


def seeds(name: str) -> list[bytes]:
    if name in _TEXT_SEEDS:
        return [text.encode() for text in _TEXT_SEEDS[name]]
    files = sorted(path for path in (_FIXTURES / name).rglob("*") if path.suffix != ".py")
    return [p.read_bytes() for p in files if p.is_file() and p.stat().st_size < _LARGEST_SEED]


def exercise(name: str, data: bytes, *, thorough: bool = True) -> None:
    """Does with the bytes what a user would: reads them and, if thorough, looks at the result."""
    import graphwidget as gw

    if name == "shape":
        gw.parse_shape(data.decode(errors="replace")).explain()
    elif name == "memory_report":
        gw.read_memory_report(data.decode(errors="replace") + "\n")
    else:
        graph = gw.load(data)
        if not thorough:
            return
        graph.show().close()
        graph.readable_dump(shapes=True)
        graph.device_shapes("tpu-v5e")
