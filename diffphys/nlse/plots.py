"""Pictures and films of states and runs."""

import itertools
from typing import Any

import jax
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes

from ..core import require_choice, require_count
from .grid import Grid

DENSITY = r"$|\psi|^2$"
MOST_PROFILES = 6
MOST_PIXELS = 2000


def _cut(psi: Any, grid: Grid, kept: int) -> np.ndarray:
    """The components of one state, on the first `kept` axes and through the middle of the others."""
    components = np.asarray(psi).reshape(-1, *grid.shape)
    return components[..., *(n // 2 for n in grid.shape[kept:])]


def draw_image(ax: Axes, x: np.ndarray, y: np.ndarray, values: np.ndarray, label: str, **style: Any) -> None:
    across, up = (slice(None, None, -(-len(axis) // MOST_PIXELS)) for axis in (x, y))
    mesh = ax.pcolormesh(x[across], y[up], values[up, across], shading="nearest", rasterized=True, **style)
    ax.figure.colorbar(mesh, ax=ax, label=label)


def draw_state(ax: Axes, grid: Grid, psi: Any, kind: str, plane: str = "xy") -> None:
    """Lines for each component, or an image of the total density or of the first component's phase."""
    require_choice(
        "plane", plane, tuple(map("".join, itertools.permutations("xyz"[: grid.ndim], 2))) or ("xy",)
    )
    if grid.ndim == 1:
        field = _cut(psi, grid, 1)
        ax.plot(grid.coordinates[0], (np.abs(field) ** 2 if kind == "density" else np.angle(field)).T)
        ax.set(xlabel="x", ylabel=DENSITY if kind == "density" else "phase")
        return
    across, up = map("xyz".index, plane)
    field = np.moveaxis(np.asarray(psi).reshape(-1, *grid.shape), (1 + up, 1 + across), (1, 2))
    field = field[..., *(n // 2 for n in field.shape[3:])]
    x, y = (grid.coordinates[axis].ravel() for axis in (across, up))
    if kind == "density":
        draw_image(ax, x, y, (np.abs(field) ** 2).sum(0), DENSITY, vmin=0)
    else:
        draw_image(ax, x, y, np.angle(field[0]), "phase", cmap="twilight", vmin=-np.pi, vmax=np.pi)
    ax.set(xlabel=plane[0], ylabel=plane[1], aspect="equal")


def draw_run(
    ax: Axes, grid: Grid, times: Any, psi: Any, final: Any, observed: Any, kind: Any, index: int
) -> None:
    """The states `psi` at `times` or, if they were not kept, `observed` and the `final` one."""
    states, shown = ([final], times[-1:]) if psi is None else (np.asarray(psi), times)
    if kind is None:
        lines = "spacetime" if len(times) > 2 * MOST_PROFILES else "profiles"
        kind = "observed" if psi is None else lines if grid.ndim == 1 else "density"
    require_choice("kind", kind, ("profiles", "density", "phase", "observed" if psi is None else "spacetime"))
    x = grid.coordinates[0].ravel()
    if kind == "observed":
        for path, values in jax.tree.leaves_with_path(observed):
            label = jax.tree_util.keystr(path, simple=True) or "observed"
            ax.plot(times, np.real(values).reshape(len(times), -1))[0].set_label(label)
        ax.set(xlabel="t")
        ax.legend()
    elif kind == "spacetime":
        densities = np.array([(np.abs(_cut(state, grid, 1)) ** 2).sum(0) for state in states])
        draw_image(ax, x, times, densities, DENSITY, vmin=0)
        ax.set(xlabel="x", ylabel="t")
    elif kind == "profiles":
        for k, i in enumerate(np.unique(np.linspace(0, len(shown) - 1, MOST_PROFILES).round().astype(int))):
            lines = ax.plot(x, np.abs(_cut(states[i], grid, 1).T) ** 2, color=f"C{k}")
            lines[0].set_label(f"t = {shown[i]:g}")
            for line in lines[1:]:
                line.set_linestyle("--")
        ax.set(xlabel="x", ylabel=DENSITY)
        ax.legend()
    else:
        index = require_count("index", index, -len(shown), len(shown) - 1)
        draw_state(ax, grid, states[index], kind)
        ax.set_title(f"t = {shown[index]:g}")


def draw_flight(
    ax: Axes, times: Any, widths: Any, frames: list[tuple[Grid, Any]], kind: str, index: int, plane: str
) -> None:
    require_choice("kind", kind, ("density", "widths"))
    if kind == "density":
        draw_state(ax, *frames[index], kind, plane)
        ax.set_title(f"t = {times[index]:g}")
        return
    for name, line in zip("xyz", np.asarray(widths).T, strict=False):
        ax.plot(times, line, label=name)
    ax.set(xlabel="t", ylabel="width", ylim=(0, None))
    ax.legend()


def animate(
    ax: Axes, times: np.ndarray, frames: list[tuple[Grid, Any]], kind: str, fps: float, names: tuple[str, str]
) -> FuncAnimation:
    """Each frame is a grid and a state. All share one scale, unless the grid grows."""
    cuts = [_cut(psi, grid, 2) for grid, psi in frames]
    values = [np.abs(cut) ** 2 if kind == "density" else np.angle(cut) for cut in cuts]
    (first, _), (last, _), label = frames[0], frames[-1], DENSITY if kind == "density" else "phase"
    if last.ndim > 1:
        values = [(value.sum(0) if kind == "density" else value[0]).T for value in values]
    limits = (0, max(value.max() for value in values) or 1) if kind == "density" else (-np.pi, np.pi)
    if last.ndim == 1:
        lines, image = ax.plot(last.coordinates[0], values[0].T), None
        ax.set(xlabel=names[0], ylabel=label, ylim=1.05 * np.array(limits))
    else:
        style = {"vmin": limits[0], "vmax": limits[1], "cmap": None if kind == "density" else "twilight"}
        lines, image = [], ax.imshow(values[0], origin="lower", **style)
        ax.figure.colorbar(image, ax=ax, label=label)
        ax.set(xlabel="x", ylabel="y", xlim=last.bounds[0], ylim=last.bounds[1])

    def show(k: int) -> list[Any]:
        grid = frames[k][0]
        for line, value in zip(lines, values[k], strict=False):
            line.set_data(grid.coordinates[0], value)
        if image is not None:
            ends = zip(grid.coordinates[:2], grid.spacing, strict=False)
            image.set(data=values[k], extent=[e for x, h in ends for e in (x.min() - h / 2, x.max() + h / 2)])
            if kind == "density" and first != last:
                image.set_clim(0, values[k].max())
        return [ax.set_title(names[1].format(times[k]))]

    show(0)
    return FuncAnimation(ax.figure.figure, show, len(frames), interval=1000 / fps)  # pyright: ignore
