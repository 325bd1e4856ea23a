"""Users' text files, read up to a limit, and written whole or not at all."""

import contextlib
import hashlib
import io
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from .errors import InputError

FilePath = str | os.PathLike[str]

# For `str.translate`: what word processors, web pages and joined files leave in plain text.
TYPESET = {
    **dict.fromkeys(map(ord, "\u2212\u2010\u2011\u2012\u2013"), "-"),
    **dict.fromkeys(map(ord, "\u201c\u201d\u201e"), '"'),
    **dict.fromkeys(map(ord, "\u2018\u2019"), "'"),
    **dict.fromkeys(map(ord, "\xa0\u2007\u2009\u202f\u3000\x1a"), " "),  # Ctrl-Z ends a DOS file
    **dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u2060"), None),
    **dict.fromkeys(map(ord, "\u2028\u2029\x85"), "\n"),
    **{code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)},  # full-width characters
}


def as_path(path: FilePath) -> Path:
    """A user's path, with `~` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A path must be a string or a Path, not {path!r}.")
    return Path(path).expanduser()


def read_text(path: FilePath, max_bytes: int, remedy: str = "") -> str:
    """A UTF-8 file, with any line ends as "\\n". `remedy` says what to do with one that is too large."""
    file_path = as_path(path)
    try:
        with file_path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"Cannot read {str(path)!r}: {error}.") from error
    if len(content) > max_bytes:
        hint = f": {remedy}" if remedy else ""
        raise InputError(f"{path} is larger than the limit of {max_bytes // 2**20} MiB{hint}.")
    if b"\0" in content:
        raise InputError(f"{path} is UTF-16, a workbook or a binary file: save it as text or CSV in UTF-8.")
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace").read()


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """A temporary file to write, which takes the place of `path` once it is complete and on the disk."""
    target = Path(os.path.realpath(as_path(path)))
    temporary = target.parent / _temporary_name(target, uuid.uuid4().hex)
    try:
        if target.exists() and not target.is_file():
            raise OSError("it is a folder, a device or a pipe")
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from None


def remove_unfinished(path: FilePath) -> None:
    """Delete the temporary files of processes that were killed while they were replacing `path`."""
    target = Path(os.path.realpath(as_path(path)))
    with contextlib.suppress(OSError):
        for leftover in target.parent.glob(_temporary_name(target, "*")):
            leftover.unlink()


def _temporary_name(target: Path, unique: str) -> str:
    """The target's name is hashed, since it may already be as long as a name can be."""
    return f".{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}.{unique}.tmp"
