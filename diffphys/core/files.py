"""Users' text files, read up to a limit, and written whole or not at all."""

import contextlib
import io
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from .errors import InputError

FilePath = str | os.PathLike[str]


def _as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A path must be a string or a Path, not {path!r}.")
    return Path(path).expanduser()


def read_text(path: FilePath, max_bytes: int, remedy: str = "") -> str:
    """A UTF-8 file, with any line ends as "\\n". `remedy` says what to do with one that is too large."""
    file_path = _as_path(path)
    try:
        with file_path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > max_bytes:
        hint = f": {remedy}" if remedy else ""
        raise InputError(f"{path} is larger than the limit of {max_bytes // 2**20} MiB{hint}.")
    if b"\0" in content:
        raise InputError(f"{path} is not plain text: save it as UTF-8.")
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace").read()


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """A temporary file to write, which takes the place of `path` once it is complete and on the disk."""
    target = Path(os.path.realpath(_as_path(path)))
    temporary = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from None
