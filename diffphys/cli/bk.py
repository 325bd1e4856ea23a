"""The command that fits the BK equation to deep inelastic scattering."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from typer import Argument, Option, echo

from .. import bk
from ..bk.io.dipole_tables import DIPOLE_FORMAT
from ..bk.io.hera import read_by_kind
from ..bk.io.measurements import Request
from ..bk.kernels.base import USUAL_DENSITY
from ..core import InputError, SolverError
from ..inference import fit
from .outputs import plot_output, reading_inputs, save_plot
from .settings import parse_settings

_START = {"qs0_sq": 0.1, "gamma": 1.0, "ec": 1.0, "c_sq": 7.0, "sigma0_half": 16.0}
_PUBLISHED_K_SUB = 0.65
_MODELS = {"mv": [], "mvgamma": ["gamma"], "mve": ["ec"]}
_UNITS = "qs0_sq is in GeV², sigma0_half in mb and masses in GeV."


def bk_fit(
    files: Annotated[
        list[Path],
        Argument(
            help="Tables of H1 and ZEUS, xFitter or HEPData, or plain ones: Q2 x y sigma_r error. Those of "
            "F2, FL, charm and beauty are fitted together with the rest."
        ),
    ],
    model: Annotated[
        Literal["mv", "mvgamma", "mve"] | None,
        Option(
            help="Fit qs0_sq, c_sq and sigma0_half: alone, with gamma, or with ec. By default mve, and "
            "mvgamma at NLO."
        ),
    ] = None,
    order: Annotated[
        Literal["lo", "nlo"],
        Option(help="The order of the impact factors. At NLO the quarks are light and massless."),
    ] = "lo",
    equation: Annotated[
        Literal["bk", "kcbk", "tbk", "nlo"] | None,
        Option(
            help="The evolution: BK, with the kinematical constraint, in target rapidity, or at full NLO. By "
            "default bk, and kcbk at NLO unless --resummed."
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            help="NAME=VALUE: the start or fixed value of qs0_sq, gamma, ec, c_sq, sigma0_half, "
            "quark_mass or k_sub. Setting charm_mass or beauty_mass adds that quark. May be repeated.",
        ),
    ] = None,
    vary: Annotated[list[str] | None, Option(help="Fit this parameter too. May be repeated.")] = None,
    fix: Annotated[list[str] | None, Option(help="Do not fit this parameter. May be repeated.")] = None,
    x_max: Annotated[float, Option(help="The largest x that is fitted.")] = 0.01,
    x0: Annotated[float | None, Option(help="Where the evolution starts. By default at --x-max.")] = None,
    q_sq: Annotated[
        tuple[float, float] | None,
        Option(help="The range of Q² that is fitted, GeV². By default up to 50, and from 0.75 at NLO."),
    ] = None,
    covariance: Annotated[
        bool, Option("--covariance/--quadrature", help="Use the correlations of the errors, or their totals.")
    ] = False,
    errors: Annotated[
        Literal["absolute", "percent", "relative"] | None,
        Option(
            help="The unit of the errors of plain tables. By default absolute, unless they say otherwise."
        ),
    ] = None,
    flavour: Annotated[
        Literal["all", "light", "charm", "beauty"] | None,
        Option(help="The quarks that all the files measure. By default each file decides."),
    ] = None,
    observable: Annotated[
        Literal["sigma_r", "f2", "fl"] | None,
        Option(help="What to read from all the files. By default each file decides."),
    ] = None,
    sqrt_s: Annotated[
        float | None, Option(help="The collision's energy in GeV, for tables that give neither it nor y.")
    ] = None,
    shift_x: Annotated[
        bool, Option("--shift-x", help="Take the dipole at x (1 + 4m²/Q²). This needs an --x0 above --x-max.")
    ] = False,
    prescription: Annotated[
        Literal["balitsky", "smallest", "parent"] | None,
        Option(help="Where the coupling is taken. By default balitsky, and parent at NLO."),
    ] = None,
    freezing: Annotated[
        Literal["sharp", "smooth"] | None,
        Option(help="How the coupling freezes. By default sharp, and smooth at NLO."),
    ] = None,
    resummed: Annotated[bool, Option("--resummed", help="Use the collinearly improved kernel.")] = False,
    r_min: Annotated[float, Option(help="The smallest dipole, 1/GeV.")] = 1e-6,
    r_max: Annotated[float, Option(help="The largest dipole, 1/GeV.")] = 200.0,
    points_per_octave: Annotated[
        int | None, Option(help="The density of the grid, for an initial condition that needs more.")
    ] = None,
    max_steps: Annotated[int, Option(min=1, help="Give up after this many steps of the fit.")] = 200,
    plot: Annotated[Path, Option(help="Save the fit over the data here (.png, .pdf, .svg).")] = Path(
        "bk_fit.png"
    ),
    table: Annotated[Path | None, Option(help="Save the fitted dipole here, as a dipole table.")] = None,
) -> None:
    """Fit running-coupling BK evolution to deep inelastic scattering, at LO or NLO."""
    if not 0 < x_max <= 1:
        raise InputError(f"--x-max must be between 0 and 1, not {x_max}.")
    x0 = x_max if x0 is None else x0
    if not x_max <= x0 <= 1:
        raise InputError(f"--x0 must be between --x-max and 1, not {x0}.")
    if equation == "nlo" and (prescription or resummed):
        raise InputError(
            "--equation nlo has its own coupling and resummation: leave out --prescription and --resummed."
        )
    if order == "nlo":  # the choices of Beuf et al. (2020)
        model, equation = model or "mvgamma", equation or ("bk" if resummed else "kcbk")
        prescription, freezing, q_sq = prescription or "parent", freezing or "smooth", q_sq or (0.75, 50.0)
    else:  # those of Lappi and Mäntysaari (2013)
        model, equation, prescription = model or "mve", equation or "bk", prescription or "balitsky"
        freezing, q_sq = freezing or ("smooth" if equation == "nlo" else "sharp"), q_sq or (0.0, 50.0)
    start = _START | ({"quark_mass": 0.14} if order == "lo" else {})
    if equation == "nlo" or (resummed and order == "nlo"):
        start["k_sub"] = _PUBLISHED_K_SUB
    start |= _parsed(settings or [])
    if "k_sub" in start and not (resummed or equation == "nlo"):
        raise InputError("--set k_sub needs --resummed or --equation nlo.")
    free = _free(["qs0_sq", *_MODELS[model], "c_sq", "sigma0_half"], vary or [], fix or [], start)
    with reading_inputs(files, plot_output(plot), (table, DIPOLE_FORMAT)):
        kinds = read_by_kind(files, Request(errors, flavour, observable, sqrt_s))
    sets = [data.select(x_max=x_max, q_sq=q_sq) for data in kinds]
    x, virtuality, values, totals = (
        np.concatenate([getattr(data, name) for data in sets]) for name in ("x", "q_sq", "value", "error")
    )
    for quark in (data.flavour for data in sets if data.flavour in ("charm", "beauty")):
        if order == "lo" and f"{quark}_mass" not in start:
            raise InputError(f"There are {quark} data: add --set {quark}_mass=VALUE, in GeV.")
    if x.size < len(free):
        raise InputError(
            f"{x.size} points cannot determine {len(free)} parameters: widen the cuts, or use --fix."
        )
    echo("\n".join(map(str, sets)))
    echo(f"Errors: {'full covariance' if covariance else 'totals, in quadrature'}")
    evolution = "resummed " * resummed + equation.upper()
    echo(f"Evolution: {evolution} from x0 = {x0:g}. Impact factors: {order.upper()}\n")
    if points_per_octave is None and equation == "bk" and "k_sub" not in start:
        points_per_octave = USUAL_DENSITY  # cross-sections do not need the finer grid of smooth freezing
    solver = bk.Solver(r_min, r_max, points_per_octave=points_per_octave)
    reach = x0 / x * (np.maximum(virtuality, 1) if order == "nlo" else 1)
    y_max = math.ceil(math.log(reach.max()) / 0.2) * 0.2

    def kernel_of(p: dict[str, Any]) -> bk.AbstractKernel:
        # A number that stays a constant lets all steps of the fit share the weights of the integral.
        k_sub: Any = p["k_sub"] if "k_sub" in free else start.get("k_sub")
        if equation == "nlo":
            return bk.NLO(p["c_sq"], k_sub, freezing=freezing)
        kernel = bk.RunningCoupling(p["c_sq"], prescription, freezing, resummed, k_sub=k_sub)
        if equation == "kcbk":
            return bk.KinematicalConstraint(kernel, -math.log(x0))
        return bk.TargetRapidity(kernel) if equation == "tbk" else kernel

    def solve(p: dict[str, Any]) -> bk.Dipole:
        return solver(kernel_of(p), bk.MV(p["qs0_sq"], p["gamma"], p["ec"]), y_max, x0=x0)

    def predict(p: dict[str, Any]) -> jax.Array:
        options = {name: value for name, value in p.items() if name.endswith("_mass")}
        options |= {"nlo": kernel_of(p) if order == "nlo" else None, "shift_x": shift_x}
        dipole = solve(p)
        return jnp.concatenate([bk.predict(dipole, data, p["sigma0_half"], **options) for data in sets])

    predict(start)  # names a bad start before the fit compiles
    spread = (None, bk.joint_covariance(*sets)) if covariance else (totals, None)
    result = fit(predict, start, values, *spread, free=free, max_steps=max_steps)
    fixed = ", ".join(f"{name} = {value:g}" for name, value in start.items() if name not in free)
    echo(f"{result}\n" + (f"Fixed: {fixed}\n" if fixed else "") + _UNITS)
    prediction, title = np.asarray(predict(result.params)), f"χ² = {result.chi2:.1f}, dof = {result.dof}"
    save_plot(lambda ax: _draw(ax, sets, prediction), plot, (8 * len(sets), 10), title=title)
    if not result.converged:
        raise SolverError(
            "The fit did not converge. If an error is far above its value, the data leave that parameter "
            "open: --fix it, or choose another --model. Else --set another start, or raise --max-steps."
        )
    if table:
        bk.write_dipole(solve(result.params), table)
        echo(f"Wrote {table}")


def _draw(ax: Any, sets: list[bk.Data], prediction: np.ndarray) -> Any:
    """Each set of data in a panel of its own, in place of `ax`. Returns the first."""
    figure = ax.figure
    ax.remove()
    panels = figure.subplots(1, len(sets), squeeze=False)[0]
    parts = np.split(prediction, np.cumsum([len(data) for data in sets])[:-1])
    for panel, data, part in zip(panels, sets, parts, strict=True):
        data.plot(panel, prediction=part)
    return panels[0]


def _parsed(settings: list[str]) -> dict[str, float]:
    values = parse_settings(map(str.lower, settings))
    names = [*_START, "quark_mass", "charm_mass", "beauty_mass", "k_sub"]
    for name, value in values.items():
        if name not in names:
            raise InputError(f"--set knows {', '.join(names)}, not {name!r}.")
        if not math.isfinite(value):
            raise InputError(f"--set {name} must be finite, not {value}.")
    return values


def _free(usual: list[str], vary: list[str], fix: list[str], start: dict[str, float]) -> list[str]:
    vary, fix = ([name.lower() for name in names] for names in (vary, fix))
    for name in vary + fix:
        if name not in start:
            raise InputError(
                f"--vary and --fix know {', '.join(start)}, and charm_mass or beauty_mass once it is --set; "
                f"not {name!r}."
            )
        if name in vary and name in fix:
            raise InputError(f"{name} is given to both --vary and --fix.")
    if not (free := [name for name in start if name in usual + vary and name not in fix]):
        raise InputError("Every parameter is fixed: there is nothing to fit.")
    return free
