"""What all solvers share: precision, errors, status, argument checks, loops, steppers and roots."""

import jax

from .arguments import (
    as_constant,
    as_float,
    as_key,
    bounded,
    common_shape,
    is_traced,
    require_between,
    require_choice,
    require_count,
    require_dtype,
    require_single,
)
from .devices.disk_cache import keep_programs
from .devices.memory import raise_when_exhausted
from .devices.meshes import batch, provide_threads
from .devices.notice import announce_compilations
from .devices.programs import bound_programs
from .errors import InputError, SolverError
from .loops import checkpointed_scan, euler_step, rk4_step
from .quantities import quantity
from .roots import bracketed_root
from .status import AbstractResult, Status, first_failure, nan_where, placeholder
from .text import printable
from .tracing.batches import any_member, batch_size
from .tracing.scan_rules import keep_rules_in_scans
from .trees import NamedParameters

jax.config.update("jax_enable_x64", True)
provide_threads()
bound_programs()
keep_programs()
announce_compilations()
raise_when_exhausted()
keep_rules_in_scans()

__all__ = [
    "AbstractResult",
    "InputError",
    "NamedParameters",
    "SolverError",
    "Status",
    "any_member",
    "as_constant",
    "as_float",
    "as_key",
    "batch",
    "batch_size",
    "bounded",
    "bracketed_root",
    "checkpointed_scan",
    "common_shape",
    "euler_step",
    "first_failure",
    "is_traced",
    "nan_where",
    "placeholder",
    "printable",
    "quantity",
    "require_between",
    "require_choice",
    "require_count",
    "require_dtype",
    "require_single",
    "rk4_step",
]
