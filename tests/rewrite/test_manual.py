import re
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["onnx", "rewriting"])
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    assert list(tmp_path.glob("*.onnx"))
