"""Users' text files, read whole and up to a limit."""

import io
import os
from pathlib import Path

from .errors import InputError

FilePath = str | os.PathLike[str]


def read_text(path: FilePath, max_bytes: int, remedy: str = "") -> str:
    """A UTF-8 file, with any line ends as "\\n". `remedy` says what to do with one that is too large."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A path must be a string or a Path, not {path!r}.")
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > max_bytes:
        hint = f": {remedy}" if remedy else ""
        raise InputError(f"{path} is larger than the limit of {max_bytes // 2**20} MiB{hint}.")
    if b"\0" in content:
        raise InputError(f"{path} is not plain text: save it as UTF-8.")
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace").read()
