"""`read_lattice`: a ring from the file of any known code."""

import contextlib
import io
import json
import warnings
from collections.abc import Iterator
from pathlib import Path

from ...core import InputError
from ...core.io.compression import plain_name
from ...core.io.files import FilePath, as_path, read_text
from ...core.text import suggestion
from ..lattice.ring import Ring
from .madx import read_madx
from .peers import from_pyat
from .peers.assembly import peer
from .peers.elegant import load_elegant
from .peers.from_xtrack import from_xsuite

_MOST_BYTES = 500 * 2**20


def read_lattice(path: FilePath, sequence: str | None = None) -> Ring:
    """Read a ring, with all its periods, from the file of MAD-X, pyAT, Xsuite or elegant.

    The name tells the format: `.mat`, `.m` and `.repr` are pyAT's, `.lte` is elegant's, `.json` is Xsuite's
    or pyAT's by its content, and any other is a MAD-X script. pyAT and Xsuite parse their files, and **run
    parts of `.m`, `.repr`, `.lte` and Xsuite's `.json` files as Python**: read only those that you trust.

    Args:
        path: The file.
        sequence: The line or sequence, or the variable of a `.mat` file, if there are several.

    Raises:
        InputError: For a fault, or for anything that would change the motion and has no counterpart.
        ImportError: If the file needs a code that is not installed.
    """
    if not isinstance(sequence, str | None):
        raise InputError(f"sequence must be the name of a line or a sequence, not {sequence!r}.")
    file = as_path(path)
    suffix = Path(plain_name(file.name)).suffix.lower()
    if suffix not in (".mat", ".m", ".repr", ".lte", ".json"):
        return read_madx(path, sequence)
    if not file.is_file():
        raise InputError(f"There is no file {str(file)!r}.")
    text = read_text(file, _MOST_BYTES) if suffix == ".json" else ""
    with _naming(file):
        if (
            suffix == ".json"
            and "atjson" not in (content := json.loads(text))
            and "properties" not in content
        ):
            return _xsuite_ring(text, sequence)
        if suffix != file.suffix.lower():
            raise InputError("pyAT reads no compressed files: unpack it.")
        if suffix == ".lte":
            return from_pyat.convert(load_elegant(file, sequence), has_energy=False)
        if sequence and suffix != ".mat":
            raise InputError("It holds one lattice, so it takes no sequence.")
        with warnings.catch_warnings():  # pyAT only warns of an element that it cannot read and leaves out
            warnings.filterwarnings("error", r"Invalid line \d+ skipped|Line \d+: Unknown class")
            lattice = peer("at").load_lattice(file, **({"use": sequence} if sequence else {}))
        return from_pyat.from_at(lattice)


@contextlib.contextmanager
def _naming(file: Path) -> Iterator[None]:
    """The other codes' parsers report a damaged file through any kind of exception."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except InputError as fault:
        raise InputError(f"{file}: {fault}") from None
    except Exception as fault:
        raise InputError(f"Cannot read {file}. {type(fault).__name__}: {fault}") from fault


def _xsuite_ring(text: str, sequence: str | None) -> Ring:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):  # its progress
        xt = peer("xtrack")
        content = xt.load(string=text, format="json")
    if isinstance(content, xt.Line):
        if sequence and sequence != getattr(content, "name", None):
            raise InputError("It holds one line, so it takes no sequence.")
        return from_xsuite(content)
    names = list(content.lines)
    chosen = [name for name in names if sequence is None or name.lower() == sequence.lower()]
    if len(chosen) != 1:
        raise InputError(f"Choose with sequence= from {', '.join(names)}.{suggestion(sequence or '', names)}")
    return from_xsuite(content.lines[chosen[0]])
