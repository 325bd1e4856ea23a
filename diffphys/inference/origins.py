"""The problem behind a result, kept beside it for as long as it lives.

It holds the user's code, so it is no field of the result: files, pickles and pytrees are the same without it.
"""

import weakref
from typing import Any, TypeVar

Result = TypeVar("Result")

_ORIGINS: dict[int, Any] = {}


def with_origin(result: Result, origin: Any) -> Result:
    """The result, for which `origin_of` now gives this."""
    _ORIGINS[id(result)] = origin
    weakref.finalize(result, _ORIGINS.pop, id(result), None)
    return result


def origin_of(result: Any) -> Any:
    """None for a result that was loaded or copied."""
    return _ORIGINS.get(id(result))
