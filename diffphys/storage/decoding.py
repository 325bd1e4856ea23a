"""From the structure and the arrays of a file back to the object. `encoding` describes the nodes."""

import typing
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core import InputError
from ..core.io import netcdf
from ..core.quantities import annotations
from ..core.trees import branches
from .encoding import COLLECTIONS, outline, static_part
from .kinds import field_names, from_fields, has_fields
from .table import KINDS, name_of


def decode(structure: Any, arrays: Mapping[str, np.ndarray], like: Any) -> Any:
    """The object, with the code that `like` supplies."""
    saved = structure.get("kind") if isinstance(structure, dict) else None
    offered = name_of(like if isinstance(like, type) else type(like))
    is_other = saved in KINDS and offered not in (None, saved) and not KINDS[saved].supplied
    if is_other and "own_kind" not in str(structure):  # any ring or element can supply those
        raise InputError(f"it holds a {saved}, but like= is a {offered}.")
    return _Decoder(arrays, like).value(structure, like, "")


def _classes(like: Any) -> set[type]:
    """The classes that `like` lists, and those that the annotations of their fields name."""
    found, waiting = set(), [like]
    while waiting:
        item = waiting.pop()
        if type(item) in (list, tuple, dict):
            waiting += item.values() if isinstance(item, dict) else item
        elif not has_fields(item):
            waiting += typing.get_args(item)
        elif item not in found and not name_of(item):
            found.add(item)
            waiting += annotations(item).values()
    return found


class _Decoder:
    def __init__(self, arrays: Mapping[str, np.ndarray], like: Any) -> None:
        self._arrays, self._like, self._classes = arrays, like, _classes(like)

    def value(self, node: Any, like: Any, path: str) -> Any:
        match node:
            case None | bool() | str() | int() | float():
                return node
            case {"array": name, "as": form, "dtype": dtype}:
                return _array(self._arrays[name], form, dtype)
            case {"float": text}:
                return float(text)
            case {"complex": text}:
                return complex(text)
            case {"dtype": name}:
                return jnp.dtype(name)
            case {"plain": data}:
                return data
            case {"dict": pairs}:
                entries = {self.value(key, None, path): item for key, item in pairs}
                return self._children(entries, like if isinstance(like, Mapping) else {}, path)
            case {"kind": name, "fields": fields}:
                return self._known(name, fields, like, path)
            case {"class": name, "fields": fields}:
                return self._own(name, fields, like, path)
            case {"pytree": name, "children": children, "repr": text}:
                split = branches(like) if type(like).__name__ == name else None
                _require(split is not None, f"your own {name}", like, path)
                assert split is not None
                _require(text in (None, outline(static_part(like))), f"a {name} with {text}", like, path)
                likes = {str(key): child for key, child in split[0].items()}
                _require_same(name, children, likes, path)
                values = self._children(children, likes, path)
                return split[1](values[key] for key in likes)
            case {"code": name, "type": None}:
                is_function = callable(like) and (not has_fields(like) or like.__name__ == name)
                _require(is_function, f"the function {name}", like, path)
                return like
            case {"code": name, "repr": text}:
                is_same = type(like).__name__ == name and text in (None, outline(like))
                _require(is_same, text or f"your own {name}", like, path)
                return like
        ((form, items),) = node.items()
        likes = dict(enumerate(like)) if isinstance(like, list | tuple) else {}
        return COLLECTIONS[form](self._children(dict(enumerate(items)), likes, path).values())

    def _children(self, nodes: Mapping[Any, Any], likes: Mapping[Any, Any], path: str) -> dict[Any, Any]:
        prefix = path and f"{path}."
        return {key: self.value(node, likes.get(key), f"{prefix}{key}") for key, node in nodes.items()}

    def _own(self, name: str, fields: Mapping[str, Any], like: Any, path: str) -> Any:
        """An object of a user's class: that of `like`, or the one of this name that was listed."""
        offered = [cls for cls in (type(like), like) if has_fields(cls) and cls.__name__ == name]
        offered = offered or [cls for cls in self._classes if cls.__name__ == name]
        _require(len(offered) == 1, f"your own {name}", like, path)
        cls = offered[0]
        likes = {key: getattr(like, key) if type(like) is cls else None for key in field_names(cls)}
        _require_same(name, fields, likes, path)
        return from_fields(cls, self._children(fields, likes, path))

    def _known(self, name: str, fields: Mapping[str, Any], like: Any, path: str) -> Any:
        if name not in KINDS:
            raise InputError(f"it holds a {name!r}, which this version does not know: upgrade diffphys.")
        kind = KINDS[name]
        if type(like) is kind.cls:
            likes = {} if kind.convert else kind.parts(like)
        else:
            # One function cannot stand for two different ones, as both fields of a `Resonance` may hold.
            functions = sum(_is_function(fields.get(key)) for key in kind.supplied)
            likes = dict.fromkeys(kind.supplied, like) if functions < 2 else {}
        return kind.assemble(self._children(fields, likes, path), (like, self._like))


def _is_function(node: Any) -> bool:
    if not isinstance(node, dict):
        return False
    return "code" in node or (node.get("kind") in KINDS and KINDS[node["kind"]].is_function)


def _array(values: np.ndarray, form: str, dtype: str) -> Any:
    if form == "key":
        return jax.random.wrap_key_data(netcdf.as_jax(values), impl=dtype)
    values = values.astype(jnp.dtype(dtype), copy=False)
    match form:
        case "jax" | "weak":
            return netcdf.as_jax(values, weak=form == "weak" and values.dtype in (float, int, complex))
        case "numpy":
            return values
        case "scalar":
            return values[()]
        case "python":
            return values.item()
    return COLLECTIONS[form](values.tolist())


def _require(is_supplied: bool, needed: str, like: Any, path: str) -> None:
    if not is_supplied:
        has = f"the class {like.__name__}" if isinstance(like, type) else f"a {type(like).__name__}"
        found = "" if like is None else f" What like= has there is {has}."
        raise InputError(
            f"{path or 'the saved object'} is {needed}, and files hold no code. Supply it with "
            f"load(path, like=...), where like is built as the saved object was, or lists "
            f"your classes if they hold no functions.{found}"
        )


def _require_same(name: str, saved: Mapping[str, Any], offered: Mapping[str, Any], path: str) -> None:
    if set(saved) != set(offered):
        raise InputError(
            f"{path or 'the saved object'} is a {name} with the fields {sorted(saved)}, but that of like= "
            f"has {sorted(offered)}."
        )
