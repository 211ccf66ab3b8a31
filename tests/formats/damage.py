"""Sample files as other tools save them, and as accidents leave them."""

import random
from pathlib import Path

import graphwidget as gw

FIXTURES = Path(__file__).parent.parent / "fixtures"
LOG = '2026-01-05 10:00:01 INFO loading {"step": 1}\nnode: starting up\n\n'


def check_text_variants(path):
    text = path.read_text("utf-8")
    expected = gw.load(text).readable_dump(shapes=True)
    for variant in (
        text.replace("\n", "\r\n").encode(),
        text.encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode("utf-16"),
        ("\n\n" + text.replace("\n", " \n\n")).encode(),
        (LOG + text).encode(),
    ):
        assert gw.load(variant).readable_dump(shapes=True) == expected


def mutations(data, count, seed=0):
    chance = random.Random(seed)
    for _ in range(count):
        mutated = bytearray(data)
        for _ in range(chance.randint(1, 3)):
            at, other = chance.randrange(len(data)), chance.randrange(len(data))
            replacement = chance.choice([chance.randbytes(1), data[other : other + 1], b"9"])
            if chance.random() < 0.25:
                mutated[at : at + chance.randint(0, 12)] = data[
                    other : other + chance.randint(0, 12)
                ]
            else:
                mutated[at : at + 1] = replacement
        yield bytes(mutated[: chance.randrange(len(data))] if chance.random() < 0.1 else mutated)


def check_mutations(path, format, count=150, seed=0):
    """Anything but a graph or a GraphError escapes, and both have to occur."""
    loaded = 0
    for data in mutations(path.read_bytes(), count, seed):
        try:
            graph = gw.load(data, format=format)
        except gw.GraphError:
            continue
        text = graph.readable_dump(shapes=True)
        assert gw.load(text.encode()).readable_dump(shapes=True) == text
        loaded += 1
    assert 0 < loaded < count
