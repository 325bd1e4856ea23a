"""Xsuite's expressions as ours, and ours as Xsuite's."""

import math
import operator
from collections.abc import Callable
from typing import Any

from ...lattice.expressions import BINARY, OPERATIONS, Expression, in_dependency_order, references
from ..madx.grammar import CONSTANTS
from .assembly import Formula, plain_name

_OPERATORS = {"AddExpr": "+", "SubExpr": "-", "MulExpr": "*", "TruedivExpr": "/", "PowExpr": "^"}
_FUNCTIONS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
}
_SYNONYMS = {"fabs": "abs", "arcsin": "asin", "arccos": "acos", "arctan": "atan"}

Path = tuple[Any, ...]
"""A variable as `(name,)`, a field as `(element, field)`, and an entry as `(element, field, index)`."""


class _Foreign(Exception):
    """An expression has an operation that ours lack."""


def _path(reference: Any) -> Path:
    keys = []
    while type(reference).__name__ in ("ItemRef", "AttrRef"):
        keys.insert(0, reference._key)
        reference = reference._owner
    if getattr(reference, "_key", None) not in ("vars", "element_refs"):
        raise _Foreign
    return tuple(keys)


class Knobs:
    """The expressions of a line. `variables` gains those that the formulas read.

    Attributes:
        frozen: What had to keep its present value.
    """

    def __init__(self, line: Any) -> None:
        self.variables: dict[str, Expression] = {}
        self.frozen: list[str] = []
        self._expressions: dict[Path, Any] = {}
        self._names: dict[Path, str] = {}
        self._sources: dict[str, Any] = {}
        for target, task in line.ref_manager.tasks.items() if line.ref_manager else ():
            try:
                self._expressions[_path(target)] = task.expr
            except (_Foreign, AttributeError):  # a task that runs a function, or sets something else
                self.frozen.append(str(target))

    def value(self, path: Path, present: float) -> Formula | float:
        """The formula of a field, or its `present` value if it has none that gives this value."""
        source = self._expressions.get(path)
        if source is None or not math.isclose(source._get_value(), present, rel_tol=1e-9, abs_tol=1e-300):
            return present
        expression = self._translated(source, path, present)
        for name, definition in in_dependency_order(references(expression), self._definition, self.variables):
            self.variables[name] = definition
        return Formula(expression, present)

    def _definition(self, name: str) -> Expression:
        reference = self._sources[name]
        path, present = _path(reference), float(reference._get_value())
        return (
            self._translated(self._expressions[path], path, present)
            if path in self._expressions
            else (present,)
        )

    def _translated(self, source: Any, path: Path, present: float) -> Expression:
        """In postfix order, without recursion: a sum of a thousand knobs is as deep as it is long."""
        reverse, pending = [], [source]
        try:
            while pending:
                token, operands = self._step(pending.pop())
                reverse += [] if token is None else [token]
                pending += operands
        except _Foreign:
            self.frozen.append(".".join(map(str, path)))
            return (present,)
        return tuple(reversed(reverse))

    def _step(self, node: Any) -> tuple[Any, list[Any]]:
        """The token of a node, if it has one, and its operands."""
        kind = type(node).__name__
        if kind in _OPERATORS:
            return _OPERATORS[kind], [node._lhs, node._rhs]
        if kind in ("NegExpr", "PosExpr", "LiteralExpr"):
            return "-()" if kind == "NegExpr" else None, [node._arg]
        if kind == "BuiltinRef" and node._op is abs:
            return "abs()", [node._arg]
        if kind == "CallRef":
            name, arguments = getattr(node._func, "_key", ""), list(node._args)
            token = "^" if name == "pow" else f"{_SYNONYMS.get(name, name)}()"
            if token in OPERATIONS and len(arguments) == 1 + (token in BINARY):
                return token, arguments
        elif kind in ("ItemRef", "AttrRef"):
            if (path := _path(node)) not in self._names:
                wanted = ".".join(map(str, path))
                if CONSTANTS.get(wanted) == node._get_value():
                    return CONSTANTS[wanted], []
                self._names[path] = name = plain_name(
                    wanted + "_" * (wanted.lower() in CONSTANTS), self._sources
                )
                self._sources[name] = node
            return self._names[path], []
        elif not hasattr(node, "_get_value"):
            return float(node), []
        raise _Foreign


def as_reference(expression: Expression, read: Callable[[str], Any], functions: Any) -> Any:
    """An expression in Xsuite's terms, given its `functions` and how to `read` a variable or an attribute."""
    stack: list[Any] = []
    for token in expression:
        if type(token) is not str:
            stack.append(token)
        elif token in _FUNCTIONS:
            right = stack.pop()
            is_by_zero = token == "/" and type(right) is float and not right
            stack[-1] = 0.0 if is_by_zero else _FUNCTIONS[token](stack[-1], right)
        elif token in OPERATIONS:
            stack[-1] = -stack[-1] if token == "-()" else getattr(functions, token[:-2])(stack[-1])
        else:
            stack.append(read(token))
    return stack[0]
