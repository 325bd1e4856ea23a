import os
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("Agg")


@pytest.fixture(scope="session")
def data():
    """The folder of third-party lattices and tables, which are not part of this repository."""
    folder = os.environ.get("DIFFPHYS_DATA")
    if not folder:
        pytest.skip("needs third-party data: set DIFFPHYS_DATA to its folder")
    return Path(folder)
