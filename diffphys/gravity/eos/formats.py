"""Tables of the equation of state from files."""

import warnings

from ...core import InputError
from ...core.io.files import FilePath, as_path
from .io.columns import Choice, misfit, read_columns
from .io.compose import is_compose, read_compose
from .tabulated import Crust, TabulatedEOS
from .validation import usable_rows


def read_eos(
    path: FilePath, *, pressure: Choice = None, energy_density: Choice = None, crust: Crust = None
) -> TabulatedEOS:
    """Read a table of cold matter.

    The columns and their units come from the arguments, or else from a header such as `P [MeV/fm^3]`. A file
    that names none must have one of these layouts, and is otherwise refused with the call that would read it.

    - RNS: the number of rows; then e (g/cm³), P (dyn/cm²), enthalpy and baryon density (cm⁻³).
    - LALSuite: P and e in m⁻²; or nine columns that start with an index, n (fm⁻³), e (g/cm³) and P (dyn/cm²).
    - CompOSE: a folder or a zip archive with `eos.nb` and `eos.thermo`, or either of those files.

    Args:
        path: The file, or CompOSE's folder.
        pressure: Its column and unit, as `(1, "dyn/cm2")`. Columns count from 0, or have their names from
            the header. Other units are "MeV/fm3", "g/cm3", "1/m2", "1/cm2", "1/km2", "1/fm4" and "Pa", and
            for logarithms "log10 dyn/cm2". The unit alone is enough if the header names the column.
        energy_density: The same for e, which includes the rest mass.
        crust: "sly", "none" or an equation of state, for a table without a crust: see `TabulatedEOS`.
    """
    path = as_path(path)
    if not is_compose(path):
        rows, p, e = read_columns(path, pressure, energy_density)
    elif pressure is not None or energy_density is not None:
        raise InputError(f"{path} is a table of CompOSE, whose columns are fixed: leave them out.")
    else:
        rows, p, e = read_compose(path)
        if doubt := misfit(p, e):
            raise InputError(f"{path} {doubt} than CompOSE's.")
    p, e = usable_rows(p, e, crust is None, str(rows[0].line.path), [row.line.number for row in rows])
    with warnings.catch_warnings(action="ignore"):  # they have just been given, with the lines
        return TabulatedEOS(p, e, crust=crust)
