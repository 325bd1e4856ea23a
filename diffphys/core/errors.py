"""The two exceptions of the library."""


class InputError(ValueError):
    """An argument or a file cannot be used. The message names it, and the line of a file."""


class SolverError(RuntimeError):
    """A solve failed on valid input. The message says what to change."""
