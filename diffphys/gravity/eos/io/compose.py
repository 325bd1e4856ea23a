"""CompOSE's tables of cold matter: `eos.nb` and `eos.thermo`, in a folder or in a zip archive."""

import os
import tempfile
import zipfile
from pathlib import Path, PurePath

import numpy as np

from ....core import InputError
from ....core.io.files import FilePath
from ....core.io.tables import Line
from ...units import MEV_PER_FM3
from .rows import MAX_BYTES, Table, all_lines, rows_of

_FILES = "eos.nb", "eos.thermo"
_COLD = ".ns"  # ends the names of the cold table that comes with one for all temperatures


def is_compose(path: Path) -> bool:
    """Whether this is a folder, one of the two files, or an archive that holds either."""
    names = [name for name in _members(path) if _is_part(name)] or [path.name]
    return os.path.isdir(path) or _is_part(names[0])


def read_compose(path: Path) -> Table:
    """The table that `is_compose` has recognised."""
    if members := _members(path):
        folders = {PurePath(name).parent for name in members if _is_part(name)}
        if len(folders) > 1:
            raise InputError(f"{path} holds {len(folders)} tables: unpack it, and read the folder of one.")
        chosen = _pair([name for name in members if _is_part(name)], cold=True)
        if missing := [name for name in chosen if name not in members]:
            raise InputError(f"{path} holds no {missing[0]}.")
        return _table(*((path / name, _member_lines(path, name)) for name in chosen))
    folder, cold = (path, True) if path.is_dir() else (path.parent, path.suffix.lower() == _COLD)
    chosen = _pair([file.name for file in folder.glob("[eE][oO][sS].*")], cold)
    return _table(*((folder / name, all_lines(folder / name)) for name in chosen))


def _is_part(name: str) -> bool:
    return PurePath(name).name.lower().removesuffix(_COLD) in _FILES


def _pair(names: list[str], cold: bool) -> list[str]:
    """The two files, however they are capitalised. With `cold`, a separate cold table comes first."""
    present = {PurePath(name).name.lower(): name for name in names}
    suffix = _COLD if cold and all(name + _COLD in present for name in _FILES) else ""
    return [present.get(name + suffix, name) for name in _FILES]


def _members(path: Path) -> list[str]:
    if not os.path.isfile(path):
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (OSError, zipfile.BadZipFile):  # reading it as one table gives the cause
        return []


def _member_lines(path: Path, name: str) -> list[Line]:
    try:
        with zipfile.ZipFile(path) as archive, archive.open(name) as member:
            content = member.read(MAX_BYTES + 1)
    except Exception as error:  # each kind of compression has its own
        raise InputError(f"Cannot read {path / name}: it is damaged or encrypted ({error}).") from error
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, "member")).write_bytes(content)
        try:
            return [line._replace(path=path / name) for line in all_lines(copy)]
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(path / name))) from None


def _table(densities: tuple[FilePath, list[Line]], states: tuple[FilePath, list[Line]]) -> Table:
    grid_path, (path, thermo) = densities[0], states
    grid = np.array([value for row in rows_of(*densities, one_column=True) for value in row.values])
    if grid.size < 4 or grid[1] - grid[0] + 1 != grid.size - 2:
        raise InputError(
            f"{grid_path} must hold a first and a last index, and then one density for each index."
        )
    header, *rows = rows_of(path, thermo)
    if len(header.values) != 3 or not 900 < header.values[0] < 1000:
        raise header.error("must hold the masses of neutron and proton in MeV, and a flag.")
    usual, table = len(rows[len(rows) // 2].cells) if rows else 0, [row.values for row in rows]
    for row, values in zip(rows, table, strict=True):
        # The eleventh number counts those after it. Between blanks, an empty cell would shift Q7.
        if 10 <= len(values) != usual and values[10:11] != [len(values) - 11]:
            raise row.error(f"has {len(values)} numbers, and other rows {usual}.")
        if len(values) < 10:
            raise row.error(f"has {len(values)} numbers, not three indices and Q1 to Q7.")
        if values[:3:2] != table[0][:3:2]:
            raise row.error(
                "has another temperature or charge fraction. Only cold tables, "
                "which depend on the density alone, can be read."
            )
    rows.sort(key=lambda row: row.value(1))
    if not np.array_equal([row.value(1) for row in rows], grid[0] + np.arange(grid.size - 2)):
        raise InputError(
            f"{path} must have one row for each density index of {PurePath(grid_path).name}, "
            f"{grid[0]:g} to {grid[1]:g}, and has {len(rows)} rows."
        )
    q1, q7 = np.array([(row.value(3), row.value(9)) for row in rows]).T
    return Table(rows, grid[2:] * q1 * MEV_PER_FM3, grid[2:] * header.value(0) * (1 + q7) * MEV_PER_FM3)
