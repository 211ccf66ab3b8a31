from pathlib import Path

import pytest

import graphwidget as gw

HLO = (Path(__file__).parents[1] / "fixtures" / "hlo" / "tpu_loop.hlo").read_text()
TEXTS = {
    "hlo": HLO,
    "readable": gw.load(HLO).readable_dump(),
    "graphdef": 'node { name: "a" op: "A" }\nnode { name: "b" op: "B" input: "a" }\n',
    "ge_proto": 'graph { op { name: "a" type: "A" }\nop { name: "b" type: "B" input: "a:0" } }\n',
}
GLOG = "I0101 12:00:00.000000    77 dump.cc:12] "
TENSORFLOW = "2024-01-01 12:00:00.123456: I external/xla/service/dump.cc:12] "
LOGGED = {
    "first line": lambda text: GLOG + text,
    "every line": lambda text: "".join(TENSORFLOW + line for line in text.splitlines(True)),
    "long log": lambda text: f"{GLOG}compiling\n" * 3000 + text,
    "joined files": lambda text: f"compiling\n\ufeff{text}",
}


@pytest.mark.parametrize("logged", LOGGED.values(), ids=LOGGED)
@pytest.mark.parametrize("name", TEXTS)
def test_text_reads_the_same_out_of_a_log(name, logged):
    if name == "graphdef":
        pytest.importorskip("tensorboard")
    graph = gw.load(logged(TEXTS[name]))
    assert graph.format == name
    assert graph.readable_dump() == gw.load(TEXTS[name]).readable_dump()


def test_an_error_names_the_line_of_the_log():
    damaged = LOGGED["every line"](HLO.replace("copy(%x)", "copy(%y)"))
    with pytest.raises(gw.FormatError, match="line 55"):
        gw.load(damaged)
