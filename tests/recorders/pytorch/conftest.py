import pytest


@pytest.fixture(autouse=True)
def seeded():
    pytest.importorskip("torch").manual_seed(0)


@pytest.fixture
def deferred(monkeypatch):
    """Treats CPU tensors as an accelerator's."""
    from graphwidget.recorders.pytorch import device_statistics

    monkeypatch.setattr(device_statistics, "is_deferred", lambda tensor: True)
