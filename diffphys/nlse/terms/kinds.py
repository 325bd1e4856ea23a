"""The four kinds of term. Methods are written with `jax.numpy`, and a term's arrays can be fitted."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from ...core import InputError, rk4_step
from ..functions import fitting, fixed_or_traced, require_finite
from ..grid import Grid
from ..pairs import Field, Real
from .space import Space

Time = Float[Array, ""]


class AbstractTerm(eqx.Module):
    """A term of iψₜ = Lψ + Wψ + N. Derive from one of the four kinds, or from this for a sum of them."""

    def prepare(self, space: Space) -> "AbstractTerm | Sequence[AbstractTerm]":
        """The terms that stand for this one on a grid. It is called once in each solve.

        Override it to compute arrays that no step should compute again, to refuse a grid or a number of
        components with `InputError`, or to return parts of several kinds. Those are prepared in turn, unless
        they are of this class.
        """
        return self

    def open_axes(self, grid: Grid) -> tuple[int, ...]:
        """Those of `grid.axes` along which the term takes the box for open space."""
        return ()

    def repeating_axes(self, grid: Grid) -> tuple[int, ...]:
        """Those along which it takes the gas to repeat. `time_of_flight` keeps their length."""
        return ()


class AbstractSpectral(AbstractTerm):
    """L(k, t), which multiplies each Fourier component of ψ. It needs a periodic grid."""

    @abc.abstractmethod
    def symbol(self, t: Time, *wavenumbers: Any) -> ArrayLike:
        """L, which broadcasts to ψ. A negative imaginary part is a loss, and leaves the term without energy.

        With one more axis than ψ it is a Hermitian matrix that mixes the components.
        """


class AbstractLocal(AbstractTerm):
    """An energy density e(n, x, t). It adds W = ∂e/∂n to the potential."""

    @abc.abstractmethod
    def energy_density(self, n: Real, t: Time, *coordinates: Any) -> ArrayLike:
        """e at each point, from n = |ψ|² at that point alone. Components are along the first axis of n."""


class AbstractNonLocal(AbstractTerm):
    """The potential W = U∗n, with the energy ½∫nW. Write either `kernel` or `potential`."""

    def kernel(self, t: Time, *wavenumbers: Any) -> ArrayLike:
        """Ũ(k), real, for the total density on a periodic grid. Two more axes in front make it a matrix."""
        raise InputError(f"{type(self).__name__} must define kernel or potential.")

    def potential(self, n: Real, t: Time, space: Space) -> ArrayLike:
        """W, which must be linear and symmetric in n. `Space.convolution` can pad it, for open space."""
        kernel = self._even_kernel(t, space)
        return space.convolution(kernel)(_source(n, space, kernel.ndim > space.grid.ndim))

    def drive(self, n: Real, t: Time, space: Space) -> ArrayLike | None:
        """A cheap stand-in for `potential`, of its size and with its jumps in time, or None.

        The search for pulses samples it thousands of times.
        """
        return None

    def prepare(self, space: Space) -> AbstractTerm | Sequence[AbstractTerm]:
        """Evaluates a kernel that does not depend on time."""
        if type(self).potential is not AbstractNonLocal.potential:
            return self
        kernel = fixed_or_traced(lambda t: self._even_kernel(t, space), self)
        if callable(kernel):
            return self
        require_finite("The kernel", kernel, "Give its value at k = 0 with jnp.where.")
        return _FixedKernel(space.convolution(kernel), kernel.ndim > space.grid.ndim)

    def _even_kernel(self, t: Time, space: Space) -> Array:
        """An odd part would add nothing to the energy."""
        k = space.wavenumbers(real=True)
        kernel = (jnp.asarray(self.kernel(t, *k)) + jnp.asarray(self.kernel(t, *(-x for x in k)))) / 2
        if jnp.iscomplexobj(kernel):
            raise InputError("The kernel must be real. State a delayed or lossy response with nlse.General.")
        shape = tuple(x.size for x in k)
        if space.components and kernel.ndim == len(shape) + 2:
            kernel = fitting("The kernel", kernel, (space.components, space.components, *shape))
            return (kernel + kernel.swapaxes(0, 1)) / 2
        return fitting("The kernel", kernel, shape)


class _FixedKernel(AbstractNonLocal):
    convolve: Callable[[Real], Real]
    is_matrix: bool = eqx.field(static=True)

    def potential(self, n: Real, t: Time, space: Space) -> Real:
        return self.convolve(_source(n, space, self.is_matrix))


def _source(n: Real, space: Space, is_matrix: bool) -> Real:
    return n if is_matrix or space.components is None else n.sum(0)


class AbstractGeneral(AbstractTerm):
    """Any N[ψ, t]. Write `energy_density` if it has an energy, and else `apply`. The rest is optional.

    Attributes:
        keeps_norm: Declare it in the class, to have runs check the total norm.
        mixes_components: Whether it can move norm from one component to another.
        is_pointwise: Whether N reads ψ at one point only, and turns with its phase: see `time_of_flight`.
    """

    keeps_norm: ClassVar[bool] = False
    mixes_components: ClassVar[bool] = True
    is_pointwise: ClassVar[bool] = False

    def energy_density(self, psi: Field, t: Time, space: Space) -> ArrayLike | None:
        """The real density of an energy E with N = δE/δψ*, or None if there is none."""
        return None

    def apply(self, psi: Field, t: Time, space: Space) -> ArrayLike:
        """N. A loss at the rate γ is −iγψ. By default it is the derivative of the energy."""

        def energy(re: Real, im: Real) -> Array:
            if (values := self.energy_density(lax.complex(re, im), t, space)) is None:
                raise InputError(f"{type(self).__name__} must define apply or energy_density.")
            return jnp.sum(jnp.asarray(values).real)

        return lax.complex(*jax.grad(energy, (0, 1))(psi.real, psi.imag)) / 2

    def filter(self, t: Time, *wavenumbers: Any) -> ArrayLike | None:
        """A factor for each Fourier component of `apply`, or None. It costs `RK4IP` no further transform."""
        return None

    def flow(self, psi: Field, t: Time, dt: Time, space: Space) -> ArrayLike | None:
        """ψ after a time `dt` under iψₜ = N alone, with the coefficients of time `t`. None if unknown."""
        return None

    def kick(self, psi: Field, t: Time, dt: Time, step: Int[Array, ""], space: Space) -> ArrayLike | None:
        """ψ after the noise of step number `step`, or None. Fold a key with `step`, which counts from 0."""
        return None

    def whole(self, psi: Field, t: Time, space: Space) -> Field:
        """`apply`, with its `filter`."""
        values, factor = jnp.asarray(self.apply(psi, t, space)), self.filter(t, *space.wavenumbers())
        return (values if factor is None else space.ifft(jnp.asarray(factor) * space.fft(values))).astype(
            psi.dtype
        )

    def stepper(self, t: Time, dt: Time, space: Space) -> Callable[[Field], Field]:
        """The `flow` for a split step, or else one Runge-Kutta step."""

        def step(psi: Field) -> Field:
            end = self.flow(psi, t, dt, space)
            if end is None:
                return rk4_step(lambda _, psi: -1j * self.whole(psi, t, space), t, psi, dt)
            return jnp.asarray(end)

        return step
