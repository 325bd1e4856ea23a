"""The files that the commands write."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from typer import echo

from ..core import InputError


def check_outputs(source: Path | None, plot: Path | None, table: Path | None = None) -> None:
    """Refuse, before the work is done, what could not be saved or would replace the input."""
    for path in filter(None, (plot, table)):
        if not path.parent.is_dir() or path.is_dir():
            raise InputError(f"Cannot write {path}: it must be a file in a folder that exists.")
        if source and path.resolve() == source.resolve():
            raise InputError(f"{path} is the input file: choose another name for the output.")
    if plot and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--plot must end in .png, .pdf or .svg, not {plot.name!r}.")
    if plot and table and table.resolve() == plot.resolve():
        raise InputError("--table and --plot name the same file.")


def save_plot(draw: Callable[[Any], Any], path: Path, size: tuple[float, float], **settings: Any) -> None:
    """Save what `draw(ax)` draws, with `settings` for the axes that it returns."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, layout="constrained")
    draw(figure.add_subplot()).set(**settings)
    figure.savefig(path, dpi=150)
    echo(f"Wrote {path}")
