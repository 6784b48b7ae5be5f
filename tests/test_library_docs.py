import re
from pathlib import Path


def test_the_example_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs" / "library.md").read_text()
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert len(names["rows"]) == 8
