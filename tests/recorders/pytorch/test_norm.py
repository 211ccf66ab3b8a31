"""The guard's norm of many tensors, against PyTorch's own in float64."""

import math

import pytest

torch = pytest.importorskip("torch")

from graphwidget.recorders.pytorch.guard.norm import Norm

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]


@pytest.fixture(params=[1, 3], autouse=True)
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def mixed(dtype):
    sizes = [(), (0,), (7,), (100_003,), (300, 401), (1,)]
    tensors = [torch.randn(size).to(dtype) for size in sizes]
    return [*tensors, tensors[4].t(), tensors[3][5::2], tensors[3][9:], torch.randn(5)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_it_is_the_norm_of_all_elements(dtype):
    tensors = [*mixed(dtype), torch.eye(3).to_sparse(), torch.ones(2, dtype=torch.complex64)]
    squares = sum(t.to_dense().abs().double().square().sum().item() for t in tensors)
    tolerance = 4e-3 if dtype is torch.bfloat16 else 1e-5  # PyTorch rounds its own part.
    assert Norm(tensors).read() == pytest.approx(math.sqrt(squares), rel=tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_one_bad_element_shows_wherever_it_lies(dtype, value):
    for which, place in [(0, 0), (2, 6), (3, 0), (3, 73_435), (3, -1), (4, 26_868), (5, 0)]:
        tensors = mixed(dtype)[:6]
        tensors[which].view(-1)[place] = value
        assert str(Norm(tensors).read()) == str(abs(value))


def test_float16_does_not_overflow():
    assert Norm([torch.full((4,), 60_000, dtype=torch.float16)]).read() == 120_000
