"""The command that tabulates the stars of an equation of state."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option, echo

from .. import gravity
from ..core import InputError, text
from ..gravity import units
from .outputs import csv_format, plot_output, reading_inputs, save_csv, save_plot
from .spin import COLUMNS, NO_MAXIMUM, chosen_spin, rotating_stars

# The piecewise polytropes that Read et al. (2009) fitted to these models.
_FITS = {
    "sly": (34.384, 3.005, 2.988, 2.851),
    "apr4": (34.269, 2.830, 3.445, 3.348),
    "h4": (34.669, 2.909, 2.246, 2.144),
}
_MEV = units.MEV_PER_FM3
_FORMS: dict[str, tuple[Callable[..., gravity.AbstractEOS], int]] = {
    "polytrope": (gravity.Polytrope, 2),
    "piecewise": (gravity.PiecewisePolytrope, 4),
    "spectral": (lambda *gammas: gravity.SpectralEOS(np.array(gammas)), 4),
    "hybrid": (lambda p, jump, speed_sq: gravity.ConstantSoundSpeed(p * _MEV, jump * _MEV, speed_sq), 3),
    "selfbound": (lambda e, speed_sq: gravity.SelfBound(e * _MEV, speed_sq), 2),
}
_CHOICES = (
    "a table (with units in its header, RNS, LALSuite or CompOSE); sly, apr4 or h4; polytrope:K,GAMMA; "
    "piecewise:LOG_P1,GAMMA1,GAMMA2,GAMMA3; spectral:G0,G1,G2,G3; "
    "or in MeV/fm³ hybrid:PRESSURE,JUMP,SPEED_SQ or selfbound:DENSITY,SPEED_SQ"
)
_CANONICAL_MASS = 1.4
_COLUMNS: dict[str, Callable[[gravity.Star, gravity.AbstractEOS], Any]] = {
    "density_g_cm3": lambda stars, _: stars.central_density / units.G_PER_CM3,
    "mass": lambda stars, _: stars.mass,
    "baryon_mass": lambda stars, _: stars.baryon_mass,
    "radius_km": lambda stars, _: stars.radius / units.KM,
    "deformability": lambda stars, _: stars.tidal_deformability,
    "inertia_g_cm2": lambda stars, _: stars.moment_of_inertia / (units.G_PER_CM3 * (units.KM / 1e5) ** 5),
    "sound_speed_sq": lambda stars, eos: eos.sound_speed_sq(stars.central_density),
}


def star(
    eos: Annotated[str, Argument(help=f"The equation of state: {_CHOICES}.")],
    points: Annotated[int, Option(min=2, max=10_000, help="The number of stars in the table.")] = 30,
    mass: Annotated[
        float | None, Option(help="Describe the star of this mass in M☉. The default is 1.4, if it exists.")
    ] = None,
    plot: Annotated[Path, Option(help="Save the mass-radius curve here (.png, .pdf, .svg).")] = Path(
        "mass_radius.png"
    ),
    table: Annotated[Path | None, Option(help="Save the table here, as CSV.")] = None,
    crust: Annotated[
        str | None, Option(help="A crust to join, written as EOS is; or none, for a bare table.")
    ] = None,
    pressure: Annotated[
        str | None, Option(help="A table's column of pressure, from 0, and its unit: 1,dyn/cm2.")
    ] = None,
    energy_density: Annotated[
        str | None, Option(help="Its column of energy density, and the unit: 2,g/cm3.")
    ] = None,
    causal: Annotated[
        bool, Option("--causal", help="End at the first star in which sound is as fast as light.")
    ] = False,
    frequency: Annotated[float | None, Option(help="Spin the stars at so many turns a second.")] = None,
    mass_shedding: Annotated[bool, Option("--mass-shedding", help="Spin each as fast as it can.")] = False,
) -> None:
    """Print and plot the masses and radii of neutron stars, up to the heaviest."""
    spin = chosen_spin(frequency, mass_shedding)
    with reading_inputs([Path(eos)], plot_output(plot), (table, csv_format(COLUMNS if spin else _COLUMNS))):
        matter = _chosen(eos, crust, pressure=pressure, energy_density=energy_density)
    if spin:
        options = {"is_required": mass is not None, "causal": causal, "table": table, "plot": plot}
        return rotating_stars(matter, spin, points, _CANONICAL_MASS if mass is None else mass, **options)
    asked = None if mass is None else gravity.star_of_mass(matter, mass, causal=causal)
    stars = gravity.mass_radius_curve(matter, points, causal=causal)
    rows = np.column_stack([column(stars, matter) for column in _COLUMNS.values()])
    echo(f"{matter!r}\nMasses are in M☉. The rest-mass density and the speed of sound are central.\n")
    echo(text.table([text.row("", _COLUMNS), *(text.row("", row, ".6g") for row in rows)]))

    heaviest = gravity.heaviest_star(matter, causal=causal, throw=False)
    echo(f"\nMaximum mass: {_summary(heaviest)}" if heaviest.ok else f"\n{NO_MAXIMUM}")
    asked = asked or gravity.star_of_mass(matter, _CANONICAL_MASS, causal=causal, throw=False)
    if asked.ok:
        echo(f"Star of {_summary(asked)}")
    if (np.diff(rows[:, 1]) < 0).any():
        echo("Where the mass falls with the density, the stars are unstable.")
    if table:
        save_csv(_COLUMNS, ([f"{value:.10g}" for value in row] for row in rows), table)
    save_plot(stars.plot, plot, (6.4, 4.8))


def _chosen(eos: str, crust: str | None = None, **columns: str | None) -> gravity.AbstractEOS:
    given = {name: _column(value) for name, value in columns.items() if value is not None}
    outer = crust if crust is None or crust == "none" else _chosen(crust)
    if os.path.exists(os.path.expanduser(eos)):
        return gravity.read_eos(eos, crust=outer, **given)
    if given:
        raise InputError(f"--pressure and --energy-density are for a table, and there is no file {eos}.")
    if isinstance(outer, str):
        raise InputError(f"--crust is for a table if it is none, and there is no file {eos}.")
    core = _formula(eos)
    return core if outer is None else gravity.WithCrust(core, outer)


def _column(option: str) -> Any:
    """`read_eos`'s form of 1,dyn/cm2, of P,dyn/cm2, or of a unit alone."""
    words = re.split(r"\s*[,:]\s*|(?<=^\d)\s+", option.strip(), maxsplit=1)
    return option if len(words) == 1 else (int(words[0]) if words[0].isdecimal() else words[0], words[1])


def _formula(eos: str) -> gravity.AbstractEOS:
    name, _, listed = eos.lower().partition(":")
    if eos.lower() in _FITS:
        return gravity.PiecewisePolytrope(*_FITS[name])
    if name not in _FORMS:
        raise InputError(f"There is no file {eos}. EOS is {_CHOICES}.")
    form, count = _FORMS[name]
    try:
        numbers = [float(word) for word in listed.split(",")]
    except ValueError:
        numbers = []
    if len(numbers) != count:
        raise InputError(f"{name}: takes {count} numbers with commas between them, not {listed!r}.")
    return form(*numbers)


def _summary(star: gravity.Star) -> str:
    return (
        f"{float(star.mass):.6g} M☉, radius {float(star.radius) / units.KM:.6g} km, "
        f"tidal deformability {float(star.tidal_deformability):.6g}, {'causal' if star.causal else 'acausal'}"
    )
