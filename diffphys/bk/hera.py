"""Readers for the combined H1 and ZEUS cross-sections, and for plain tables of the same quantities."""

import warnings
from typing import NamedTuple

import numpy as np

from ..core import InputError
from ..core.files import FilePath
from .columns import PLAIN, read_table
from .data import Data


class Release(NamedTuple):
    """A table of the collaborations. All its errors are per cent of the cross-section."""

    name: str
    uncorrelated: tuple[str, str]
    numbered: tuple[str, int]  # the prefix and the count of the correlated systematic errors
    procedural: tuple[str, ...]
    total: str
    total_has_procedural: bool

    @property
    def sources(self) -> list[str]:
        prefix, count = self.numbered
        return [f"{prefix}{i}" for i in range(1, count + 1)] + list(self.procedural)


_RELEASES = (
    Release("HERA I", ("sta", "unc"), ("d", 110), ("rel", "gp", "had"), "tot", True),
    Release(
        "HERA I+II",
        ("stat", "uncor"),
        ("sys", 162),
        ("deltarel", "delta1", "delta2", "delta3", "delta4", "deltagp", "deltahad"),
        "totnoproc",
        False,
    ),
)


def read_hera(*paths: FilePath) -> Data:
    """Read and join tables of reduced cross-sections. Files of one release share their correlated errors.

    A file is one of:

    - the HERA I combination (`d09-158.nce+p.txt`; H1 and ZEUS 2010),
    - the HERA I+II combination (`HERA1+2_NCep_920.dat` and its like; H1 and ZEUS 2015),
    - a plain table with the columns Q2, x, y, sigma_r and its absolute error. They are in that order unless a
      header names them. Further columns are ignored.
    """
    if len(paths) == 1 and isinstance(paths[0], list | tuple):
        paths = tuple(paths[0])
    if not paths:
        raise InputError("read_hera needs at least one file.")
    parts, seen = [], {}
    for path in paths:
        parts.append(part := _read(path))
        key = part[1].x.tobytes() + part[1].sigma_r.tobytes()
        if key in seen:
            raise InputError(f"{path} has the same points as {seen[key]}: they would count twice.")
        seen[key] = path
    releases = [release for release in _RELEASES if any(own is release for own, _ in parts)]
    if len(releases) > 1:
        warnings.warn("HERA I+II contains the HERA I measurements, so these count twice.", stacklevel=2)

    def shifts(own: Release | None, data: Data) -> np.ndarray:
        blocks = [data.correlated if own is r else np.zeros((len(data), len(r.sources))) for r in releases]
        return np.hstack([np.zeros((len(data), 0)), *blocks])

    columns = {n: np.concatenate([getattr(data, n) for _, data in parts]) for n in (*PLAIN, "uncorrelated")}
    return Data(**columns, correlated=np.vstack([shifts(*part) for part in parts]))


def _read(path: FilePath) -> tuple[Release | None, Data]:
    table = read_table(path)
    release = next((each for each in _RELEASES if {each.total, each.sources[0]} <= set(table.names)), None)
    if release is None:
        return None, Data(**{name: table.column(name) for name in PLAIN})
    q_sq, x, y, sigma_r = table.columns(PLAIN[:4]).T
    unit, total = sigma_r / 100, table.column(release.total)
    if (bad := np.flatnonzero((unit <= 0) | (total <= 0))).size:
        raise table.lines[bad[0]].error("the cross-section and its total error must be positive.")
    if not release.total_has_procedural:
        total = np.hypot(total, np.linalg.norm(table.columns(release.procedural), axis=1))
    own = np.linalg.norm(table.columns(release.uncorrelated), axis=1)
    shifts = unit[:, None] * table.columns(release.sources)
    return release, Data(x, q_sq, y, sigma_r, unit * total, uncorrelated=unit * own, correlated=shifts)
