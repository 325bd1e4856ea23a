"""An element outside a ring, and how the user's kinds of element are found again in `like`."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from ..core import InputError
from ..tracking.elements import KINDS, TABULATED, Element
from ..tracking.lattice.layout import Layout
from .kinds import Plain


def signature(kind: type[Element]) -> str:
    """What a file holds of a user's kind: the names of its class, its function and its parameters."""
    function = f"{kind.map.__name__}: " if hasattr(kind, "map") else ""  # pyright: ignore[reportAttributeAccessIssue]
    return f"{kind.__name__}({function}{', '.join(sorted([*kind.own, *kind.tables]))})"


def _offered(like: Any) -> Iterator[tuple[str | None, type[Element]]]:
    """The kinds of element anywhere in `like`, with the names of their families."""
    if isinstance(like, Layout):
        yield from ((name, family.kind) for name, family in like.template.definitions.items())
    elif isinstance(like, Element):
        yield like.name, type(like)
    elif isinstance(like, type):
        yield from [(None, like)] * issubclass(like, Element)
    elif dataclasses.is_dataclass(like):
        yield from _offered([getattr(like, field.name, None) for field in dataclasses.fields(like)])
    elif isinstance(like, list | tuple | dict):
        for part in like.values() if isinstance(like, dict) else like:
            yield from _offered(part)


def find_kind(family: str, wanted: str, likes: tuple[Any, ...]) -> type[Element]:
    """The one kind with this signature: of a family of the same name, if there is one."""
    for like in (*likes, TABULATED):
        own = ((name, kind) for name, kind in _offered(like) if not kind.is_builtin)
        fitting = [(name, kind) for name, kind in own if signature(kind) == wanted]
        kinds = {kind for name, kind in fitting if name == family} or {kind for _, kind in fitting}
        if len(kinds) == 1:
            return kinds.pop()
    raise InputError(
        f"{family} is your own {wanted}, and files hold no code. Supply it with load(path, like=...), where "
        "like is a ring that has this element, the element or its class, or a list of those."
    )


def parts(element: Element) -> dict[str, Any]:
    key, kind = ("madx_kind", element.kind) if element.is_builtin else ("own_kind", signature(type(element)))
    return {"name": element.name, "attributes": element.attributes, key: Plain(kind)}


def assemble(cls: type[Element], parts: Mapping[str, Any], likes: tuple[Any, ...]) -> Element:
    kind = KINDS.get(parts.get("madx_kind", ""), cls)
    kind = find_kind(parts["name"], parts["own_kind"], likes) if "own_kind" in parts else kind
    element = object.__new__(kind)
    element.name, element.attributes = parts["name"], dict(parts["attributes"])
    return element
