"""Reads files of deep inelastic scattering in any of the formats, and joins them."""

import itertools
from collections.abc import Sequence

import numpy as np

from ...core import InputError, require_choice
from ...core.arguments import fixed_number
from ...core.io.files import FilePath
from ...core.io.tables import read_lines
from ..data import OBSERVABLES, Data, aligned_sources, repeated_measurement
from ..quarks import FLAVOURS
from .columns import MAX_BYTES, MAX_POINTS, MAX_PREAMBLE
from .hepdata import is_hepdata, read_hepdata
from .measurements import Measurements, Request
from .plain import ERROR_UNITS, read_plain_table
from .xfitter import is_xfitter, read_xfitter

# A source of each combination, and one of the later combination that contains its measurements.
_SUPERSEDED = {"HERA_I_Source_1": "proc_nrl", "HERA_Charm_Source_01": "sysHERAcb1001"}


def read_hera(
    *paths: FilePath,
    errors: str | None = None,
    flavour: str | None = None,
    observable: str | None = None,
    sqrt_s: float | None = None,
) -> Data:
    """Read and join tables of σr, F2 or FL. Correlated errors of one source are shared between the files.

    Measurements that would count twice are refused: a repeated row or file, or HERA I with HERA I+II.

    Args:
        *paths: Each is a file of xFitter, a CSV file of HEPData, a table of H1 and ZEUS (`d09-158.nce+p.txt`,
            `HERA1+2_NCep_920.dat` and its like, `d12-172.charm-ep.dat`), or a plain table. That has the
            columns Q2 in GeV², x, y, sigma_r and error, or Q2, x, FL and error. They are in that order unless
            a header names them. Further columns are ignored.
        errors: The unit of the errors of plain tables: "absolute", "percent", or "relative" for fractions of
            the value. By default they are absolute, and a table that says otherwise is refused.
        flavour: "all", "light", "charm" or "beauty". By default the files decide.
        observable: "sigma_r", "f2" or "fl", for a table that holds several or does not say.
        sqrt_s: The collision's energy in GeV, for a table of σr that gives neither it nor y.
    """
    if len(paths) == 1 and isinstance(paths[0], list | tuple):
        paths = tuple(paths[0])
    return _data(_read_all(paths, Request(errors, flavour, observable, sqrt_s)))


def read_by_kind(paths: Sequence[FilePath], request: Request) -> list[Data]:
    """As `read_hera`, with one `Data` for each flavour and observable that the files hold."""
    kinds = {}
    for file in _read_all(paths, request):
        kinds.setdefault((file.flavour, file.observable), []).append(file)
    return [_data(files) for files in kinds.values()]


def _read_all(paths: Sequence[FilePath], request: Request) -> list[Measurements]:
    errors, flavour, observable, sqrt_s = request
    if not paths:
        raise InputError("read_hera needs at least one file.")
    options = {
        "errors": (errors, ERROR_UNITS),
        "flavour": (flavour, FLAVOURS),
        "observable": (observable, OBSERVABLES),
    }
    for name, (value, choices) in options.items():
        if value is not None:
            require_choice(name, value, choices)
    request = request._replace(sqrt_s=None if sqrt_s is None else fixed_number("sqrt_s", sqrt_s))
    return [_read(path, request) for path in paths]


def _data(files: list[Measurements]) -> Data:
    origin = {source: file.lines[0].path for file in files for source in file.sources}
    for older, newer in _SUPERSEDED.items():
        if older in origin and newer in origin:
            raise InputError(
                f"The combination in {origin[newer]} contains the measurements of the earlier one: they "
                f"would count twice. Leave out {origin[older]}."
            )
    whole = _joined(*files)
    for group in (*itertools.combinations(files, 1), *itertools.combinations(files, 2)):
        _require_independent(*group)
    return Data(**whole.columns, flavour=whole.flavour, observable=whole.observable, sources=whole.sources)


def _read(path: FilePath, request: Request) -> Measurements:
    lines = read_lines(path, MAX_BYTES, MAX_POINTS + MAX_PREAMBLE)
    if is_xfitter(lines[:MAX_PREAMBLE]):
        return read_xfitter(lines, request)
    if not is_hepdata(lines[:MAX_PREAMBLE]):
        return read_plain_table(path, lines, request)
    if not (blocks := read_hepdata(lines, request)):
        raise InputError(f"{path} has no measured value.")
    return _joined(*blocks)


def _joined(*parts: Measurements) -> Measurements:
    for kind in ("flavour", "observable"):
        if len(origin := {getattr(part, kind): part.lines[0].path for part in parts}) > 1:
            found = ", ".join(f"{name} in {path}" for name, path in origin.items())
            raise InputError(
                f"The tables are of different {kind}s ({found}): read them apart. bk.joint_covariance joins "
                "their errors for one fit."
            )
    sources, shifts = aligned_sources([p.sources for p in parts], [p.columns["correlated"] for p in parts])
    tables = [part.columns | {"correlated": wide} for part, wide in zip(parts, shifts, strict=True)]
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    lines = [line for part in parts for line in part.lines]
    return parts[0]._replace(lines=lines, columns=columns, sources=sources)


def _require_independent(*files: Measurements) -> None:
    """Refuse measurements that are repeated within one file, or between two."""
    both = _joined(*files)
    in_second = np.arange(len(both.lines)) >= len(files[0].lines) if files[1:] else None
    if pair := repeated_measurement(both.columns, in_second):
        first, second = (both.lines[index] for index in pair)
        raise second.error(
            f"this point repeats the measurement in {first.path}, line {first.number}, or one contains the "
            "other: it would count twice. Keep one of each such pair."
        )
