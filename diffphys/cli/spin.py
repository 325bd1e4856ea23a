"""What the command `star` prints and plots for rotating stars."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from typer import echo

from .. import gravity
from ..core import InputError, SolverError, Status, text
from ..gravity import units
from .outputs import save_csv, save_plot

COLUMNS: dict[str, Callable[[gravity.RotatingStar], Any]] = {
    "density_g_cm3": lambda stars: stars.central_density / units.G_PER_CM3,
    "mass": lambda stars: stars.mass,
    "baryon_mass": lambda stars: stars.baryon_mass,
    "radius_km": lambda stars: stars.radius_km,
    "axis_ratio": lambda stars: stars.axis_ratio,
    "frequency_hz": lambda stars: stars.frequency_hz,
    "spin": lambda stars: stars.dimensionless_spin,
    "quadrupole": lambda stars: stars.quadrupole,
    "isco_km": lambda stars: stars.isco_radius / units.KM,
}
NO_MAXIMUM = "The equation of state ends while the mass still rises: its maximum is not known."


def chosen_spin(frequency: float | None, mass_shedding: bool) -> dict[str, Any]:
    """The arguments of `Rotating` for these options, or none for static stars."""
    if frequency is None:
        return {"mass_shedding": True} if mass_shedding else {}
    if mass_shedding:
        raise InputError("Give --frequency or --mass-shedding, not both.")
    if not 0 <= frequency < np.inf:
        raise InputError(f"--frequency must be a number of turns a second, at least 0, not {frequency:g}.")
    return {"frequency_hz": frequency}


def rotating_stars(
    eos: gravity.AbstractEOS,
    spin: dict[str, Any],
    points: int,
    mass: float,
    *,
    is_required: bool,
    causal: bool,
    table: Path | None,
    plot: Path,
) -> None:
    """The curve at this spin, its heaviest star, and that of `mass` if it exists or `is_required`."""
    asked = gravity.Rotating(throw=is_required)(eos, mass=mass, **spin)
    stars = gravity.rotating_mass_radius_curve(eos, points, causal=causal, throw=False, **spin)
    if stars.ok[-1]:
        heaviest = None if _is_last(eos, stars.central_log_enthalpy[-1], spin) else _summary(stars, -1)
    else:
        heaviest = _summary(gravity.heaviest_rotating_star(eos, causal=causal, **spin), ())  # or it says why
    if is_required and causal and not asked.causal:
        raise SolverError(f"The star of {mass:g} M☉ at this spin is not causal.")
    rows = np.column_stack([column(stars) for column in COLUMNS.values()])[np.asarray(stars.ok)]
    label = f"at {spin['frequency_hz']:g} Hz" if "frequency_hz" in spin else "at mass shedding"
    echo(f"{eos!r}, rotating uniformly {label}\nMasses are in M☉ and quadrupoles in M☉³. The spin is J/M².\n")
    echo(text.table([text.row("", COLUMNS), *(text.row("", row, ".6g") for row in rows)]))
    if len(rows) < points:
        echo(f"\nLeft out: {stars.message}")
    echo(f"\nMaximum mass: {heaviest}" if heaviest else f"\n{NO_MAXIMUM}")
    if asked.ok and (asked.causal or not causal):
        echo(f"Star of {_summary(asked, ())}")
    if table:
        save_csv(COLUMNS, ([f"{value:.10g}" for value in row] for row in rows), table)

    def draw(ax: Any) -> Any:
        static = gravity.mass_radius_curve(eos, causal=causal, throw=False)
        stars.plot(static.plot(ax)).legend(["at rest", label])
        return ax

    save_plot(draw, plot, (6.4, 4.8))


def _is_last(eos: gravity.AbstractEOS, central: Any, spin: dict[str, Any]) -> bool:
    """Whether the matter ends at this central log-enthalpy."""
    denser = gravity.Rotating(throw=False)(eos, central_log_enthalpy=1.000001 * central, **spin)
    return int(denser.status) == Status.INVALID_INPUT


def _summary(stars: gravity.RotatingStar, index: Any) -> str:
    quantities = stars.mass, stars.radius_km, stars.frequency_hz, stars.dimensionless_spin, stars.causal
    mass, radius, frequency, spin, causal = (np.asarray(values)[index] for values in quantities)
    return f"{mass:.6g} M☉, equatorial radius {radius:.6g} km, {frequency:.6g} Hz, spin {spin:.4g}, " + (
        "causal" if causal else "acausal"
    )
