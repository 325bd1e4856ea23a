"""The examples of the manual run as written."""

import re
from pathlib import Path

import pytest


def test_the_examples_run():
    page = (Path(__file__).parents[2] / "docs" / "inference.md").read_text(encoding="utf-8")
    with pytest.warns(RuntimeWarning, match="max_steps") as caught:
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert sum("did not converge" in str(warning.message) for warning in caught) == 1
