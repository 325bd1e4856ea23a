"""Results and physics objects in netCDF files."""

from .files import load, save

__all__ = ["load", "save"]
