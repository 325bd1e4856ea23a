"""The netCDF container of saved objects and checkpoints: written atomically, and checked when it is read."""

import hashlib
import json
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import InputError
from .files import FileFormat, FilePath, as_path, replacing
from .interrupts import uninterrupted

SAVED, CHECKPOINT = "diffphys", "diffphys checkpoint"
_DESCRIPTIONS = {
    SAVED: "an object written by diffphys.save",
    CHECKPOINT: "a checkpoint, which is resumed by passing it as checkpoint= to the same call",
}
_HDF5 = b"\x89HDF\r\n\x1a\n"


class Variable(NamedTuple):
    """An array with a name for each axis."""

    axes: tuple[str, ...]
    values: np.ndarray
    attributes: Mapping[str, str] = {}


class Contents(NamedTuple):
    """What a file holds. `structure` is plain JSON data that says what the arrays are."""

    version: int
    structure: Any
    arrays: dict[str, np.ndarray]


def is_key(value: Any) -> bool:
    """Whether this is a JAX random key."""
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def storable(value: Any) -> np.ndarray:
    """A number or an array in a type that netCDF has, without loss."""
    array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
    if jnp.issubdtype(array.dtype, jnp.floating) and array.itemsize < 4:
        return array.astype(np.float32)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def as_jax(values: np.ndarray, weak: bool = False) -> jax.Array:
    """A concrete JAX array. A `weak` scalar takes the precision of what it is combined with."""
    with jax.ensure_compile_time_eval():
        return jax.device_put(values.item() if weak and not values.ndim else values)


def library() -> str:
    """The name and version of this library."""
    return f"diffphys {import_module('diffphys').__version__}"


def write(
    path: FilePath,
    form: str,
    version: int,
    structure: Any,
    variables: Mapping[str, Variable],
    attributes: Mapping[str, Any],
    overwrite: bool = False,
) -> None:
    """Write a file of the `form` SAVED or CHECKPOINT. `attributes` are for people and other programs."""
    import xarray

    text = json.dumps(structure, separators=(",", ":"), allow_nan=False)
    header = {"format": form, "format_version": version, "source": library()}
    footer = {"checksum": _checksum(text, {k: v.values for k, v in variables.items()}), "structure": text}
    others = {name: value for name, value in attributes.items() if name not in header | footer}
    dataset = xarray.Dataset({k: tuple(v) for k, v in variables.items()}, attrs=header | others | footer)
    encoding = {name: {"_FillValue": None} for name in variables}
    # In memory, since HDF5 crashes the process when a write to a full disk fails. Python 3.12 crashes when
    # it collects a view from the traceback of such an error: so ours is released, and `write_bytes` avoided.
    with (
        uninterrupted(),
        dataset.to_netcdf(engine="h5netcdf", encoding=encoding) as image,
        replacing(path, _file_format(form), overwrite) as temporary,
        temporary.open("wb") as file,
    ):
        file.write(image)


def read(path: FilePath, form: str, newest: int) -> Contents:
    """The contents of a file of this `form`, if it is whole and its version is at most `newest`."""
    import xarray

    try:
        with as_path(path).open("rb") as file:
            signature = file.read(len(_HDF5))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if not _HDF5.startswith(signature):
        raise InputError(f"{path} was not written by diffphys: it is not a netCDF-4 file.")
    if signature != _HDF5:
        raise InputError(f"{path} is empty or truncated.")
    try:
        options: Any = {"engine": "h5netcdf", "decode_cf": False, "phony_dims": "sort"}
        with uninterrupted(), xarray.open_dataset(as_path(path), **options) as dataset:
            header = dataset.attrs
            version = _version(path, header, form, newest)
            arrays = {str(name): _decoded(variable) for name, variable in dataset.variables.items()}
        is_intact = _checksum(header["structure"], arrays) == header["checksum"]
        structure = json.loads(header["structure"]) if is_intact else None
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:  # HDF5 reports damage through many kinds of exception
        cause = "truncated" if "truncated" in str(error) else "truncated or damaged"
        raise InputError(f"{path} is {cause}: {error}") from error
    if not is_intact:
        raise InputError(f"{path} is damaged, or was changed after it was written: its checksum is wrong.")
    return Contents(version, structure, arrays)


def _file_format(form: str) -> FileFormat:
    import h5py

    def matches(file: Any) -> bool:
        try:
            with h5py.File(file) as opened:
                return str(opened.attrs.get("format")) == form
        except Exception:  # HDF5 reports damage through many kinds of exception
            return False

    return FileFormat(_DESCRIPTIONS[form].split(",")[0], matches, suffixes=(".nc",) if form == SAVED else ())


def _version(path: FilePath, header: Mapping[str, Any], form: str, newest: int) -> int:
    found = str(header.get("format"))
    if found not in _DESCRIPTIONS:
        raise InputError(f"{path} is a netCDF or HDF5 file, but was not written by diffphys.")
    if found != form:
        raise InputError(f"{path} is {_DESCRIPTIONS[found]}. It is not {_DESCRIPTIONS[form].split(',')[0]}.")
    version = int(header["format_version"])
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, which is newer than the version {newest} that "
            f"{library()} reads: upgrade diffphys."
        )
    if version < 1:
        raise InputError(f"{path} is damaged: there is no format version {version}.")
    return version


def _decoded(variable: Any) -> np.ndarray:
    """Undoes the one conversion that writing makes. xarray's own decoding would also guess at times."""
    values = np.array(variable.values)
    return values.astype(bool) if variable.attrs.get("dtype") == "bool" else values


def _checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    """Files that users have depend on this never changing."""
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.shape]).encode())
        if array.dtype.kind in "OU":
            digest.update(json.dumps(array.ravel().tolist()).encode())
        else:
            little_endian = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
            digest.update(little_endian.ravel().view(np.uint8).data)
    return f"sha256:{digest.hexdigest()}"
