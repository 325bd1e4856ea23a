"""Commands for storage rings."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from typer import Argument, Option, echo

from .. import tracking
from ..core import InputError, require_count
from ..core.io.compression import plain_name
from ..core.io.files import as_path
from ..tracking.io.formats import read_lattice
from ..tracking.io.madx.writer import MADX_FORMAT
from ..tracking.io.tfs import TFS_FORMAT
from .outputs import Output, csv_format, plot_output, reading_inputs, save_csv, save_plot
from .settings import parse_settings

_PLOT_SIZE = 10, 5
_COLUMNS = ("name", "s", "betx", "bety", "alfx", "alfy", "mux", "muy")
_COLUMNS += ("x", "px", "y", "py", "dx", "dpx", "dy", "dpy")

Lattice = Annotated[
    Path | None, Argument(help="A file of MAD-X, pyAT, Xsuite or elegant. Without one, the built-in ring.")
]
Sequence = Annotated[str | None, Option(help="The line or sequence, if the file has several.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", help="NAME=VALUE, quoted: 'qf1->k1=1.5', 'kqd=-0.9', 'beam->energy=3'. May be repeated."),
]
Model = Annotated[Literal["exact", "expanded", "matrix"], Option(help="The tracking model.")]
Fringe = Annotated[Literal["physical", "ptc"], Option(help="The dipole fringe of the exact model.")]
Slices = Annotated[int | None, Option(help="Slices per nonlinear magnet.")]
Plot = Annotated[Path | None, Option(help="Save a plot here (.png, .pdf, .svg).")]
Pair = tuple[float, float]


def demo(output: Annotated[Path, Option(help="The folder for the plots.")] = Path("output")) -> None:
    """Fit the built-in ring's tunes and chromaticities, and plot its optics and aperture."""
    as_path(output).mkdir(parents=True, exist_ok=True)
    optics_plot, aperture_plot = output / "optics.png", output / "aperture.png"
    ring = _load(None, None, None, plot_output(optics_plot), plot_output(aperture_plot))
    targets = {"tune": (17.18, 8.27), "chromaticity": (2.0, 2.0)}
    echo(f"{ring}\n\nFitting to {targets}.")
    ring = _matched(ring, tracking.Tracker(), targets, ["qf1->k1", "qd1->k1", "sf->k2", "sd->k2"])
    optics = tracking.twiss(ring)
    echo(f"\n{optics}\n")
    x, y = np.linspace(-0.09, 0.06, 61), np.linspace(0.001, 0.049, 25)
    result = tracking.dynamic_aperture(ring, x, y, 0.0, 300, progress=sys.stderr.isatty())
    echo(f"{result}\n")
    save_plot(optics.plot, optics_plot, _PLOT_SIZE, xlim=(0, float(ring.length) / 10))  # two cells
    save_plot(result.plot, aperture_plot, _PLOT_SIZE)


def twiss(
    lattice: Lattice = None,
    sequence: Sequence = None,
    settings: Settings = None,
    model: Model = "exact",
    fringe: Fringe = "physical",
    slices: Slices = None,
    delta: Annotated[float, Option(help="The momentum offset p/p0 - 1.")] = 0.0,
    beta: Annotated[Pair | None, Option(help="For an open line: beta in x and y at its start, m.")] = None,
    alpha: Annotated[Pair, Option(help="With --beta: alpha in x and y.")] = (0.0, 0.0),
    dispersion: Annotated[
        tuple[float, float, float, float], Option(help="With --beta: Dx, Dpx, Dy and Dpy, per delta.")
    ] = (0.0, 0.0, 0.0, 0.0),
    table: Annotated[
        Path | None, Option(help="Save the optics at every element here: TFS for .tfs or .tfs.gz, else CSV.")
    ] = None,
    plot: Plot = None,
) -> None:
    """Print the tunes, chromaticities and other optics of a ring or an open line."""
    if beta is None and any((*alpha, *dispersion)):
        raise InputError(
            "--alpha and --dispersion are those at the start of a line, which also needs --beta."
        )
    initial = None if beta is None else tracking.Initial(beta, alpha, dispersion)
    is_tfs = table is not None and plain_name(table.name).lower().endswith(".tfs")
    form = TFS_FORMAT if is_tfs else csv_format(_COLUMNS)
    ring = _load(lattice, sequence, settings, (table, form), plot_output(plot))
    optics = tracking.twiss(
        ring, tracking.Tracker(model, fringe, slices=slices), delta=delta, initial=initial
    )
    echo(optics)
    if table and is_tfs:
        tracking.write_tfs(optics, table, ring)
        echo(f"Wrote {table}")
    elif table:
        columns = optics.s, optics.beta, optics.alpha, optics.phase, optics.orbit, optics.dispersion
        rows = zip(optics.names, np.column_stack(columns).tolist(), strict=True)
        save_csv(_COLUMNS, ([name, *row] for name, row in rows), table)
    if plot:
        save_plot(optics.plot, plot, _PLOT_SIZE)


def aperture(
    lattice: Lattice = None,
    sequence: Sequence = None,
    settings: Settings = None,
    model: Model = "exact",
    fringe: Fringe = "physical",
    slices: Slices = None,
    delta: Annotated[
        list[float] | None, Option(help="A momentum offset; 0 if none. May be repeated.")
    ] = None,
    turns: Annotated[int, Option(help="Turns to survive.")] = 1000,
    extent: Annotated[Pair, Option(help="Half widths of the grid in x and y, m.")] = (0.03, 0.03),
    points: Annotated[int, Option(help="Grid points along each axis.")] = 61,
    limit: Annotated[float, Option(help="Particles are lost beyond this |x| or |y|, m.")] = 1.0,
    backend: Annotated[Literal["auto", "xla", "kernel"], Option(help="What tracks.")] = "auto",
    plot: Plot = None,
) -> None:
    """Track a grid of particles and print the dynamic aperture."""
    ring = _load(lattice, sequence, settings, plot_output(plot))
    tracker = tracking.Tracker(model, fringe, slices=slices, limit=limit, backend=backend)
    if not all(0 < half < np.inf for half in extent):
        raise InputError(f"--extent takes two positive half widths in m, not {extent}.")
    x, y = (np.linspace(-half, half, require_count("--points", points, 2, 4001)) for half in extent)
    result = tracking.dynamic_aperture(
        ring, x, y, np.array(delta or 0.0), turns, tracker, progress=sys.stderr.isatty()
    )
    echo(result)
    if plot:
        save_plot(result.plot, plot, _PLOT_SIZE)


def match(
    vary: Annotated[list[str], Option(help="A parameter to fit, quoted: 'qf1->k1'. May be repeated.")],
    lattice: Lattice = None,
    sequence: Sequence = None,
    settings: Settings = None,
    model: Model = "exact",
    fringe: Fringe = "physical",
    slices: Slices = None,
    tune: Annotated[Pair | None, Option(help="Target Qx and Qy, with their integer parts.")] = None,
    chromaticity: Annotated[Pair | None, Option(help="Target Q'x and Q'y, per delta.")] = None,
    output: Annotated[Path | None, Option(help="Save the matched ring here, as MAD-X.")] = None,
) -> None:
    """Fit magnet strengths or variables to target tunes and chromaticities."""
    targets = {name: pair for name, pair in (("tune", tune), ("chromaticity", chromaticity)) if pair}
    if not targets:
        raise InputError("Give a target: --tune QX QY, --chromaticity DQX DQY, or both.")
    ring = _load(lattice, sequence, settings, (output, MADX_FORMAT))
    ring = _matched(ring, tracking.Tracker(model, fringe, slices=slices), targets, vary)
    if output:
        tracking.write_madx(ring, output)
        echo(f"Wrote {output}")


def _load(
    lattice: Path | None, sequence: str | None, settings: list[str] | None, *outputs: Output
) -> tracking.Ring:
    """The ring of a command, whose `outputs` are checked on the way."""
    if lattice is None and sequence:
        raise InputError("--sequence needs a lattice file.")
    values = parse_settings(settings or [])
    with reading_inputs([lattice], *outputs):
        try:
            ring = tracking.example_ring() if lattice is None else read_lattice(lattice, sequence)
        except ImportError as missing:
            raise InputError(f"{lattice}: {missing}") from None
    return ring.set(values)


def _matched(
    ring: tracking.Ring, tracker: tracking.Tracker, targets: dict[str, Pair], free: list[str]
) -> tracking.Ring:
    echo(result := tracking.match(ring, free, targets, tracker))
    return result.ring
