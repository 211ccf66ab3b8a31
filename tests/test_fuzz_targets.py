"""A quick, seeded stand-in for `make fuzz`, through the widget and the tables too."""

import random

import pytest

import graphwidget as gw
from fuzz.targets import exercise, seeds, target_names


def mutated(rng, data):
    start = rng.randrange(len(data))
    end = start + rng.choice([1, 1, 2, 16])
    other = rng.randrange(len(data))
    return data[:start] + rng.choice([b"", rng.randbytes(1), data[other : other + 8]]) + data[end:]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", target_names())
def test_damaged_input_gives_a_result_or_a_graph_error(target):
    rng, samples, read = random.Random(0), seeds(target), 0
    for data in [*samples, *(mutated(rng, rng.choice(samples)) for _ in range(40))]:
        try:
            exercise(target, data)
            read += 1
        except gw.MissingDependencyError as error:
            pytest.skip(str(error))
        except gw.GraphError:
            pass
    assert read
