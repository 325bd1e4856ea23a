"""Where the commands may write."""

from pathlib import Path

from ..core import InputError


def check_outputs(source: Path | None, plot: Path | None, *others: Path | None) -> None:
    """Refuse, before the work is done, what could not be saved or would replace the input."""
    for path in filter(None, (plot, *others)):
        if not path.parent.is_dir() or path.is_dir():
            raise InputError(f"Cannot write {path}: it must be a file in a folder that exists.")
        if source and path.resolve() == source.resolve():
            raise InputError(f"{path} is the input file: choose another name for the output.")
    if plot and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--plot must end in .png, .pdf or .svg, not {plot.name!r}.")
