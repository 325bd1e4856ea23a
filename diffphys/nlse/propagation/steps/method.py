"""The choice of a time-stepping method, and of how its blocks of steps are compiled."""

from typing import NamedTuple

from jax.sharding import Mesh
from jaxtyping import Array

from ....core.devices.backends import Backend
from ....core.devices.meshes import spread
from ...discrete import Terms
from ...grid import Grid
from ...pairs import Pair
from ...terms.space import Space
from . import rk4_xla, rk4ip, split_step
from .fourier import Peaks
from .loops import Block, Plan

BLOCK, KERNEL_BLOCK = 32, 256  # steps between checks


class Method(NamedTuple):
    """All that is static. `scheme` is one of the finite-difference schemes, or "fourier" with an `order`.

    Fourier steps are split steps, unless they are taken in the `interaction_picture`. A run that is only
    compared with another has no checks. Split steps are watched for brief events if dt·|a| is at least
    `watched_from`.
    """

    grid: Grid
    scheme: str
    order: int
    backend: Backend
    mesh: Mesh | None = None
    check_each_step: bool = False
    interaction_picture: bool = False
    has_checks: bool = True
    watched_from: float | None = None

    @property
    def is_splitting(self) -> bool:
        return self.scheme == "fourier" and not self.interaction_picture

    def space(self, terms: Terms) -> Space:
        components = len(terms.s) if terms.s.ndim else None
        return Space(self.grid, components, terms.s.dtype, self.mesh, self.backend.platform)

    @property
    def block(self) -> int:
        return KERNEL_BLOCK if self.backend.name == "kernel" else BLOCK

    def plan(self, size: int, reversible: bool = False) -> Plan:
        is_watched = self.watched_from is not None
        return Plan(self.backend.platform, size, reversible, self.mesh, self.check_each_step, is_watched)

    def steps(self, terms: Terms, psi: Array, block: Block, plan: Plan) -> tuple[Array, Peaks]:
        grid, peaks = self.grid, Peaks.none(self.grid)
        if self.interaction_picture:
            psi, peaks = rk4ip.advance(terms, psi, block, plan, self.space(terms))
        elif self.scheme == "fourier":
            psi, peaks = split_step.advance(terms, psi, block, plan, self.space(terms), self.order)
        elif self.backend.name == "kernel" and plan.size == KERNEL_BLOCK:
            from . import rk4_gpu

            psi = rk4_gpu.advance(terms, Pair.of(psi), block, plan, grid, self.scheme).joined()
        else:
            psi = rk4_xla.advance(terms, Pair.of(psi), block, plan, grid, self.scheme).joined()
        return spread(self.mesh, psi, grid.axes[0]), peaks
