"""Runs a MAD-X script: files, macros, branches and loops. Nothing in a script is ever run as code."""

import contextlib
import math
import operator
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ....core import InputError
from ....core.io.files import read_text
from ....core.text import suggestion
from . import commands, grammar
from .definitions import Definer, flag, reject_unknown, word
from .grammar import Attribute
from .imperfections import ErrorTable
from .scope import MOST_NESTING, WORK, Journal, Scope
from .sequence_editor import EDITS, SequenceEditor, extract
from .source import (
    NAME,
    STRING,
    Block,
    LocatedError,
    Place,
    Statement,
    advice,
    error,
    excerpt,
    lower_case,
    plain_script,
    statements,
    unquoted,
    without_strings,
)

_MOST_BYTES = 100 * 2**20
_MOST_MACRO_CHARACTERS = 2_000_000
_MOST_ITERATIONS = 100_000

_PREFIXES = r"((?:(?:const|real|int|shared)\s++)*)"
_ASSIGNMENT = re.compile(rf"{_PREFIXES}({NAME})\s*+(?:->\s*+({NAME})\s*+)?(:?)\s*+=\s*+(.*)", re.DOTALL)
_LINE = re.compile(rf"{_PREFIXES}({NAME})\s*+(?:\(([^()]*+)\)\s*+)?:\s*+line\s*+,?\s*+:?=\s*+(.*)", re.DOTALL)
_COMMAND = re.compile(rf"{_PREFIXES}(?:({NAME})[\s,]*+:[\s,]*+)?({NAME})(?![^\s,\"'])(.*)", re.DOTALL)
_HASHED = re.compile(rf"#{NAME}[ \t]*+[:=].*")
_MACRO = re.compile(rf"({NAME})\s*+(?:\(([^()]*+)\)\s*+)?:\s*+macro(?:\s*+:?=)?")
_CONTROL = re.compile(r"(if|else\s*if|else|while)\s*(.*)", re.DOTALL)
_EXEC = re.compile(rf"[\s,]*+({NAME})\s*+(?:\((.*)\))?", re.DOTALL)
_CALL = re.compile(
    rf"(?:(?:const|real|int|shared)\s++)*+(?:{NAME}\s*+:\s*+)?call[\s,]*+"
    r"(?:file\s*+=\s*+)?(\"[^\"]*+\"|'[^']*+'|[^\s,=]++)[\s,]*+",
    re.IGNORECASE,
)
_MACRO_ARGUMENT = re.compile(
    rf"{STRING}|(?:\$\s*+)?(?:[0-9.]++[ed][+-][0-9]++|[a-z0-9_.#][a-z0-9_.$]*+(?:->{NAME})?)"
)
# Inside a skipped command: a line that begins like a statement, after one that does not end in a comma.
_SWALLOWED = re.compile(rf"[^\s,=(][^\S\n]*+\n\s*+{NAME}\s*+(?:[:=,]|->)")
_SELECT_FLAG = re.compile(r"""flag\s*+=\s*+["']?(error|seqedit)\b""", re.IGNORECASE)
_SEQUENCE = re.compile(r"""[,\s]sequence\s*+=\s*+["']?([a-z0-9_.$]++)""", re.IGNORECASE)
_CLEAR = re.compile(r"[,\s]clear\b(?!\s*+=\s*+false)")
_BETWEEN_OPTIONS = re.compile(r"(?<=[a-z0-9_])[ \t]++(?=-?[a-z])")
_COMPARISONS = {
    "==": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}


class _Return(Exception):
    """Leaves the current file."""


class _Stop(Exception):
    """Leaves all files."""


class _Macro(NamedTuple):
    arguments: list[str]
    block: Block


class Interpreter:
    """The state of a running script.

    Attributes:
        scope: Everything defined so far.
        uses: For each line or sequence, the place of its last USE and the scope at that moment.
        unchanged: Those of them after whose last USE nothing was defined.
        ranges: The range of that USE, if it has one.
        errors: The errors that each has been given since.
    """

    def __init__(self) -> None:
        self.journal = Journal()
        self.scope = Scope(self.journal)
        self.uses: dict[str, tuple[Place, Scope]] = {}
        self.unchanged: set[str] = set()
        self.ranges: dict[str, str] = {}
        self.errors: dict[str, ErrorTable] = {}
        self._definer = Definer(self.scope)
        self._editor: SequenceEditor | None = None
        self._active: str | None = None  # the sequence that takes errors
        self._selects: dict[str, list[str]] = {"error": [], "seqedit": []}
        self._adds_errors = False
        self._macros: dict[str, _Macro] = {}
        self._texts: dict[Path, str] = {}
        self._files: list[Path] = []
        self._depth = 0

    def run(self, path: Path) -> None:
        """Run a file to its end or to a STOP."""
        with contextlib.suppress(_Stop):
            self._run_file(path)
        if sequence := self._definer.open_sequence:
            raise error(sequence[1].place, f"The sequence {sequence[0]} has no ENDSEQUENCE.")
        if self._editor:
            raise error(self._editor.place, "This SEQEDIT has no ENDEDIT.")

    def _run_file(self, path: Path) -> None:
        if not os.path.isfile(path):
            raise InputError(f"There is no file {str(path)!r}.")
        if (key := path.resolve()) not in self._texts:
            self._texts[key] = plain_script(read_text(path, _MOST_BYTES))
            self.journal.budget += len(self._texts[key])
        self.journal.spend(30 + len(self._texts[key]) / 200)
        self._files.append(path)
        try:
            self._run(statements(self._texts[key], Place(str(path), 1), is_file=True))
        except _Return:
            return
        finally:
            self._files.pop()

    def _run(self, script: Iterable[Statement]) -> None:
        if self._depth >= MOST_NESTING:
            raise InputError(
                f"Files, macros and blocks are nested over {MOST_NESTING} deep: does one call itself?"
            )
        self._depth += 1
        taken: bool | None = None  # whether the IF just before has run a branch; None if there is none
        try:
            for statement in script:
                self.journal.place = statement.place
                try:
                    self.journal.spend(1 + len(statement.text) / 12)
                    if statement.block:
                        taken = self._block(lower_case(statement.text), statement.block, taken)
                    elif statement.has_semicolon:
                        self._statement(statement.text)
                        taken = None
                    else:
                        self.journal.warn("A statement without ';' before '}' is ignored, as in MAD-X.")
                except LocatedError:
                    raise
                except InputError as fault:
                    raise error(statement.place, f"{fault}{advice(statement.text)}") from None
        finally:
            self._depth -= 1

    def _block(self, head: str, block: Block, taken: bool | None) -> bool | None:
        self.journal.spend(1 + len(block.text) / 100 + block.text.count("{") / 4)
        if macro := _MACRO.fullmatch(head):
            self._macros[macro[1]] = _Macro(_arguments(macro[2]), Block(lower_case(block.text), block.place))
            return None
        control = _CONTROL.fullmatch(head)
        if not control:
            raise InputError(f"Cannot read {excerpt(head)}.")
        keyword, condition = control.groups()
        if keyword == "while":
            return self._loop(condition, block)
        if keyword != "if" and taken is None:
            raise InputError(f"{keyword.upper()} has no IF before it.")
        if keyword != "if" and taken:
            return None if keyword == "else" else True
        holds = keyword == "else" or self._test(condition)[0]
        if holds:
            self._run(statements(*block))
        return None if keyword == "else" else holds

    def _loop(self, condition: str, block: Block) -> None:
        """Run a WHILE. It earns work only while the sides of its condition close in fast enough to meet."""
        journal, body = self.journal, None
        outer_may_be_endless, reserve = journal.may_be_endless, 0.0
        holds, margin = self._test(condition)
        pace, least = margin / _MOST_ITERATIONS, math.inf
        try:
            for _ in range(_MOST_ITERATIONS):
                if not holds:
                    return
                journal.may_be_endless = outer_may_be_endless or not margin < least - pace
                least = min(least, margin)
                # What long files and earlier placements have earned must not delay a refusal.
                reserve += max(0.0, journal.budget - WORK)
                journal.budget = min(journal.budget, WORK)
                body = list(statements(*block)) if body is None else body
                self._run(body)
                holds, margin = self._test(condition)
        finally:
            journal.may_be_endless = outer_may_be_endless
            journal.budget += reserve
        if holds:
            raise InputError(f"This WHILE has not ended after {_MOST_ITERATIONS} rounds.")

    def _test(self, condition: str) -> tuple[bool, float]:
        """Whether a condition holds, and the distance between the sides of its comparisons."""
        tests, needs_all = self._definer.parse(grammar.parse_condition, condition)
        self.journal.spend(len(tests) / 2)
        if len(tests) > 2:
            self.journal.warn(
                "All comparisons here are tested, but MAD-X misreads more than two: nest the IFs."
            )
        margin = 0.0
        for left, sign, right in tests:
            a, b = self.scope.value(left), self.scope.value(right)
            margin += abs(a - b)
            if _COMPARISONS[sign](a, b) != needs_all:
                return not needs_all, margin
        return needs_all, margin

    def _statement(self, original: str) -> None:
        text, definer = lower_case(original), self._definer
        if match := _ASSIGNMENT.fullmatch(text):
            prefixes, name, attribute, colon, value = match.groups()
            if not value:
                raise InputError(f"{name} is given no value.")
            if not attribute:
                definer.assign(prefixes.split(), name, value, bool(colon))
            elif name == "beam":
                raise InputError(f"Change the beam by 'beam, {attribute}=...;'.")
            else:
                definer.assign_attribute(name, Attribute(attribute, value, bool(colon)))
        elif "line" in text and (match := _LINE.fullmatch(text)):
            definer.line(match[2], _arguments(match[3]), match[4])
        elif match := _COMMAND.fullmatch(text):
            if not self._command(match[2], match[3], match[4], original):
                return
        elif _HASHED.fullmatch(text) and not definer.open_sequence:
            self.journal.warn("A definition behind a '#' is ignored: in MAD-X that is part of its name.")
        else:
            raise InputError(f"Cannot read the statement {excerpt(original)}.")
        self.unchanged.clear()

    def _command(self, label: str | None, keyword: str, rest: str, original: str) -> bool:
        """Carry out `label: keyword, rest`, and say whether that defined anything."""
        definer, scope = self._definer, self.scope
        is_defined = keyword in scope.elements or (definer.open_sequence and keyword in scope.beamlines)
        if not is_defined and self._execute(label, keyword, rest, original):
            return False
        attributes = grammar.parse_attributes(rest)
        if keyword == "sequence" and label:
            definer.begin_sequence(label, attributes)
        elif keyword == "endsequence" and not attributes:
            definer.end_sequence()
        elif label:
            definer.element(label, keyword, attributes)
        elif definer.open_sequence:
            definer.place(keyword, attributes)
        else:
            definer.update(keyword, attributes)
        return True

    def _execute(self, label: str | None, keyword: str, rest: str, original: str) -> bool:
        """Carry out a command that defines no element, if `keyword` is one."""
        if keyword in commands.SKIPPED or keyword in commands.NEVER_RUN:
            self._skip(keyword, rest, label)
        elif keyword in commands.REFUSED:
            raise InputError(
                f"{keyword.upper()} would change the ring and is not supported. {commands.REFUSED[keyword]}"
            )
        elif keyword in ("return", "stop", "exit", "quit"):
            raise _Return if keyword == "return" else _Stop
        elif keyword == "call":
            self._call(original)
        elif keyword == "exec":
            self._exec(rest)
        elif keyword == "beam":
            self._definer.beam(grammar.parse_attributes(rest))
        elif keyword in ("seqedit", "endedit", "extract", *EDITS):
            self._edit(keyword, _given(rest))
        elif keyword in ("ealign", "efcomp"):
            self._error_table(keyword).assign(
                keyword, _given(rest), self._selects["error"], self._adds_errors
            )
        elif keyword in ("use", "option", "resbeam", "delete"):
            rest = _BETWEEN_OPTIONS.sub(",", rest) if keyword == "option" else rest
            given = _given(rest)
            sequence = word(given["sequence"]).lower() if "sequence" in given else ""
            if keyword == "use":
                self._use(given)
            elif keyword == "option":
                self._option(given)
            else:
                (self.scope.beams if keyword == "resbeam" else self.scope.beamlines).pop(sequence, None)
        else:
            return False
        return True

    def _skip(self, keyword: str, rest: str, label: str | None) -> None:
        bare = without_strings(rest)
        if _SWALLOWED.search(keyword + bare):
            raise InputError(f"{keyword.upper()} seems to run into the next statement: is a ';' missing?")
        if keyword in commands.NEVER_RUN:
            self.journal.warn(f"{keyword.upper()} is never carried out.")
        elif keyword == "twiss" and re.search(r"[,\s]tapering(?!\s*=\s*false)", bare):
            raise InputError(
                f"TAPERING would change the ring and is not supported. {commands.REFUSED['taper']}"
            )
        elif keyword in ("set", "twiss") and (named := _SEQUENCE.search(rest)):
            self._active = named[1].lower() if named[1].lower() in self.uses else self._active
        elif keyword == "select" and (purpose := _SELECT_FLAG.search(rest)):
            selects = self._selects[purpose[1].lower()]
            if _CLEAR.search(bare):
                selects.clear()
            else:
                selects.append(rest)
        elif keyword == "eoption" and "add" in (given := _given(rest)):
            self._adds_errors = flag(given["add"])
        elif keyword == "savebeta":
            labels = re.findall(rf"label\s*=\s*[\"']?({NAME})", rest.lower())
            self.scope.results.update(labels, filter(None, [label]))

    def _edit(self, keyword: str, given: dict[str, Attribute]) -> None:
        if keyword == "extract":
            extract(self.scope, given)
        elif keyword == "seqedit":
            if list(given) != ["sequence"]:
                raise InputError("SEQEDIT needs sequence= and nothing else.")
            self._end_edit()
            name = word(given["sequence"]).lower()
            self._editor = SequenceEditor(self._definer, name, self._selects["seqedit"])
        elif keyword == "endedit":
            self._end_edit()
        elif self._editor is None:
            raise InputError(f"{keyword.upper()} has no SEQEDIT before it.")
        else:
            self._editor.edit(keyword, given)

    def _end_edit(self) -> None:
        if editor := self._editor:
            self.scope.beamlines[editor.name], self._editor = editor.record(), None
            if editor.name in self.uses:
                self._expand_anew(editor.name)

    def _error_table(self, keyword: str) -> ErrorTable:
        if (name := self._active) is None or name not in self.scope.beamlines:
            raise InputError(f"{keyword.upper()} needs a USE before it.")
        if name not in self.errors:
            place = self.journal.place
            self.errors[name] = ErrorTable(self._definer, name)
            self.journal.place = place
        return self.errors[name]

    def _option(self, given: dict[str, Attribute]) -> None:
        for name, attribute in given.items():
            if name in commands.FIXED_OPTIONS and flag(attribute) != commands.FIXED_OPTIONS[name]:
                raise InputError(f"The option {name}={str(flag(attribute)).lower()} is not supported.")
            if name == "rbarc" or (name == "reset" and flag(attribute)):
                self.scope.rbarc = flag(attribute)
            elif attribute.text:
                word(attribute)

    def _use(self, given: dict[str, Attribute]) -> None:
        for key in given:
            reject_unknown("USE", key, ("sequence", "period", "range", "survey", "survtest"))
        target = given.get("sequence") or given.get("period")
        if target is None:
            raise InputError("USE needs sequence= or period=.")
        name = word(target).lower()
        if name not in self.scope.beamlines:
            hint = suggestion(name, self.scope.beamlines)
            raise InputError(f"There is no line or sequence {excerpt(name)}.{hint}")
        self.scope.used = self._active = name
        self._expand_anew(name)
        if "range" in given:
            self.ranges[name] = word(given["range"])

    def _expand_anew(self, name: str) -> None:
        """What USE and ENDEDIT do to a sequence."""
        self.ranges.pop(name, None)
        if self.errors.pop(name, None):
            self.journal.warn(f"This drops the errors that {name} was given, as in MAD-X.")
        self.uses[name] = (self.journal.place, self.scope.snapshot(is_extra=name not in self.uses))
        self.unchanged.add(name)

    def _call(self, original: str) -> None:
        match = _CALL.fullmatch(original)
        if not match:
            raise InputError('CALL needs one file, as in call, file="ring.seq";')
        name = unquoted(match[1])
        folders = dict.fromkeys([self._files[-1].parent, Path(), self._files[0].parent])
        # MAD-X turns a name without quotes to lower case. A script from Windows may have backslashes.
        spellings = name, lower_case(match[1]).strip("\"'")
        for spelling in dict.fromkeys([*spellings, *(each.replace("\\", "/") for each in spellings)]):
            for folder in folders:
                if os.path.isfile(folder / spelling):
                    return self._run_file(folder / spelling)
        raise InputError(f"There is no file {excerpt(name)} beside this one or in the working directory.")

    def _exec(self, rest: str) -> None:
        match = _EXEC.fullmatch(rest)
        if not match or match[1] not in self._macros:
            name = match[1] if match else rest
            raise InputError(f"There is no macro {excerpt(name)}.{suggestion(name, self._macros)}")
        formal, (text, place) = self._macros[match[1]]
        actual = _MACRO_ARGUMENT.findall(match[2] or "")
        if _MACRO_ARGUMENT.sub("", match[2] or "").replace(",", "").strip():
            raise InputError(
                "An argument of a macro must be a name, a string or a number without a sign, since MAD-X "
                "takes anything else apart: assign the expression to a variable and pass that."
            )
        if len(actual) != len(formal):
            self.journal.warn(f"The macro {match[1]} takes {len(formal)} arguments, not {len(actual)}.")
        for name, value in zip(formal, actual, strict=False):
            if value.startswith("$"):
                number = self._definer.expression(value[1:].strip(), deferred=False)[0]
                if not math.isfinite(number):
                    raise InputError(f"{value} is {number}, not a whole number.")
                value = str(int(number))
            if len(text) + text.count(name) * len(value) > _MOST_MACRO_CHARACTERS:
                raise InputError(f"The macro {match[1]} grows beyond {_MOST_MACRO_CHARACTERS} characters.")
            # As in MAD-X, the arguments are replaced one after another, and even inside longer names.
            text = text.replace(name, value)
            self.journal.spend(len(text) / 500)
        self.journal.spend(2 + len(text) / 100)
        self._run(statements(text, place))


def _given(text: str) -> dict[str, Attribute]:
    return {attribute.name: attribute for attribute in grammar.parse_attributes(text)}


def _arguments(text: str | None) -> list[str]:
    names = grammar.split_fields(text or "")
    if not all(re.fullmatch(NAME, name) for name in names):
        raise InputError(f"Arguments must be names, not {excerpt(text or '')}.")
    return names
