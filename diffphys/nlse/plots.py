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


def _line(psi: Any, grid: Grid) -> np.ndarray:
    """The components of one state, along x and through the middle of the other axes."""
    components = np.asarray(psi).reshape(-1, *grid.shape)
    return components[..., *(n // 2 for n in grid.shape[1:])]


def _axes(grid: Grid, plane: str) -> list[int]:
    """The horizontal and the vertical one."""
    planes = tuple(map("".join, itertools.permutations("xyz"[: grid.ndim], 2)))
    require_choice("plane", plane, planes or ("xy",))
    return list(map("xyz".index, plane))


def _shown(psi: Any, grid: Grid, kind: str, axes: list[int]) -> np.ndarray:
    """A line for each component, or an image of the total density or of the first component's phase."""
    if grid.ndim == 1:
        return np.abs(_line(psi, grid)) ** 2 if kind == "density" else np.angle(_line(psi, grid))
    field = np.moveaxis(np.asarray(psi).reshape(-1, *grid.shape), (1 + axes[1], 1 + axes[0]), (1, 2))
    field = field[..., *(n // 2 for n in field.shape[3:])]
    return (np.abs(field) ** 2).sum(0) if kind == "density" else np.angle(field[0])


def draw_image(ax: Axes, x: np.ndarray, y: np.ndarray, values: np.ndarray, label: str, **style: Any) -> None:
    across, up = (slice(None, None, -(-len(axis) // MOST_PIXELS)) for axis in (x, y))
    mesh = ax.pcolormesh(x[across], y[up], values[up, across], shading="nearest", rasterized=True, **style)
    ax.figure.colorbar(mesh, ax=ax, label=label)


def draw_state(ax: Axes, grid: Grid, psi: Any, kind: str, plane: str = "xy") -> None:
    """The "density" or the "phase", in a plane through the middle of the grid."""
    axes = _axes(grid, plane)
    values = _shown(psi, grid, kind, axes)
    if grid.ndim == 1:
        ax.plot(grid.coordinates[0], values.T)
        ax.set(xlabel="x", ylabel=DENSITY if kind == "density" else "phase")
        return
    x, y = (grid.coordinates[axis].ravel() for axis in axes)
    if kind == "density":
        draw_image(ax, x, y, values, DENSITY, vmin=0)
    else:
        draw_image(ax, x, y, values, "phase", cmap="twilight", vmin=-np.pi, vmax=np.pi)
    ax.set(xlabel=plane[0], ylabel=plane[1], aspect="equal")


def draw_run(
    ax: Axes, grid: Grid, times: Any, psi: Any, final: Any, observed: Any, kind: Any, index: int, plane: str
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
        densities = np.array([(np.abs(_line(state, grid)) ** 2).sum(0) for state in states])
        draw_image(ax, x, times, densities, DENSITY, vmin=0)
        ax.set(xlabel="x", ylabel="t")
    elif kind == "profiles":
        for k, i in enumerate(np.unique(np.linspace(0, len(shown) - 1, MOST_PROFILES).round().astype(int))):
            lines = ax.plot(x, np.abs(_line(states[i], grid).T) ** 2, color=f"C{k}")
            lines[0].set_label(f"t = {shown[i]:g}")
            for line in lines[1:]:
                line.set_linestyle("--")
        ax.set(xlabel="x", ylabel=DENSITY)
        ax.legend()
    else:
        index = require_count("index", index, -len(shown), len(shown) - 1)
        draw_state(ax, grid, states[index], kind, plane)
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
    ax: Axes,
    times: np.ndarray,
    frames: list[tuple[Grid, Any]],
    kind: str,
    plane: str,
    fps: float,
    names: tuple[str, str],
) -> FuncAnimation:
    """Each frame is a grid and a state. All share one scale, unless the grid grows."""
    (first, _), (last, _), label = frames[0], frames[-1], DENSITY if kind == "density" else "phase"
    axes = _axes(last, plane)
    values = [_shown(psi, grid, kind, axes) for grid, psi in frames]
    limits = (0, max(value.max() for value in values) or 1) if kind == "density" else (-np.pi, np.pi)
    if last.ndim == 1:
        lines, image = ax.plot(last.coordinates[0], values[0].T), None
        ax.set(xlabel=names[0], ylabel=label, ylim=1.05 * np.array(limits))
    else:
        style = {"vmin": limits[0], "vmax": limits[1], "cmap": None if kind == "density" else "twilight"}
        lines, image = [], ax.imshow(values[0], origin="lower", **style)
        ax.figure.colorbar(image, ax=ax, label=label)
        ax.set(xlabel=plane[0], ylabel=plane[1], xlim=last.bounds[axes[0]], ylim=last.bounds[axes[1]])

    def show(k: int) -> list[Any]:
        grid = frames[k][0]
        for line, value in zip(lines, values[k], strict=False):
            line.set_data(grid.coordinates[0], value)
        if image is not None:
            ends = [(grid.coordinates[axis], grid.spacing[axis]) for axis in axes]
            image.set(data=values[k], extent=[e for x, h in ends for e in (x.min() - h / 2, x.max() + h / 2)])
            if kind == "density" and first != last:
                image.set_clim(0, values[k].max())
        return [ax.set_title(names[1].format(times[k]))]

    show(0)
    return FuncAnimation(ax.figure.figure, show, len(frames), interval=1000 / fps)  # pyright: ignore
