"""The likelihood of an equation of state from all the observations together."""

from collections.abc import Iterable
from typing import Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...core import InputError, SolverError, Status, is_traced, printable, quantity, require_choice
from ...core.quantities import user_field
from ..eos.base import AbstractEOS
from ..rotating.solver import Rotating
from ..static.branches import Branches, checked_options, stable_branches
from .base import AbstractObservation
from .spin import SpinResponse, spin_response, spun_family

_MAX_ERROR = 5e-3  # of a rotating star, whose mass and radius are far better than its quadrupole
_SPIN_FAILED = "A rotating star failed: give Likelihood a finer solver as rotating=Rotating(...)."


class Likelihood(eqx.Module):
    """A function from an equation of state to its log likelihood, for `dp.sample_likelihood`.

    Each observation is integrated over its masses, along all the stable branches of that matter. The result
    is −∞ if the matter has no such stars, and NaN under a transformation if a solve fails.

    Args:
        observations: Such as `MassRadius`, `Merger` and `HeavyPulsar`.
        lightest: The least mass of a neutron star, in M☉.
        acausal: For matter in which sound gets faster than light before the mass peaks. "cut" ends its stars
            there, "reject" gives it no likelihood, and "keep" takes it as it is.
        mass_prior: "to_maximum" is uniform over the stable stars and normalised, which disfavours a maximum
            far above all the observed masses. "flat" has one density whatever the matter.
        rotating: The solver for observations with a spin. The default is `Rotating(max_error=5e-3)`.
        branches, stars, steps: As for `stable_branches`.
    """

    observations: tuple[AbstractObservation, ...] = user_field()
    rotating: Rotating
    responses: tuple[SpinResponse, ...] | None = quantity()
    lightest: float = eqx.field(static=True)
    acausal: str = eqx.field(static=True)
    mass_prior: str = eqx.field(static=True)
    branches: int = eqx.field(static=True)
    stars: int = eqx.field(static=True)
    steps: int = eqx.field(static=True)

    def __init__(
        self,
        observations: Iterable[AbstractObservation],
        *,
        lightest: float = 1.0,
        acausal: Literal["cut", "reject", "keep"] = "cut",
        mass_prior: Literal["to_maximum", "flat"] = "to_maximum",
        rotating: Rotating | None = None,
        branches: int = 3,
        stars: int = 48,
        steps: int = 32,
    ) -> None:
        self.observations = tuple(observations) if isinstance(observations, Iterable) else (observations,)
        if not self.observations or not all(
            isinstance(each, AbstractObservation) for each in self.observations
        ):
            raise InputError(
                f"observations must be a list of MassRadius, Merger or HeavyPulsar, not {observations!r:.80}."
            )
        if not isinstance(rotating, Rotating | None):
            raise InputError(f"rotating must be a Rotating(...), not {rotating!r}.")
        require_choice("acausal", acausal, ("cut", "reject", "keep"))
        require_choice("mass_prior", mass_prior, ("to_maximum", "flat"))
        self.lightest, self.branches, self.stars, self.steps = checked_options(
            lightest, branches, stars, steps
        )
        self.acausal, self.mass_prior = acausal, mass_prior
        self.rotating, self.responses = rotating or Rotating(max_error=_MAX_ERROR), None
        for each in self.observations:
            if (mass := each.typical_mass) is not None and not is_traced(mass) and mass < self.lightest:
                raise InputError(f"{each!r} lies below lightest = {self.lightest:g} M☉: lower that.")

    def __call__(self, eos: AbstractEOS) -> Float[Array, ""]:
        """The sum of `terms`.

        Args:
            eos: The equation of state.
        """
        return self.terms(eos).sum()

    def terms(self, eos: AbstractEOS) -> Float[Array, " observations"]:
        """The log likelihood of each observation.

        Args:
            eos: The equation of state.
        """
        family = self.family(eos)
        if not is_traced(family) and family.status != Status.UNSTABLE:
            family.check()
        terms = _terms(self, family, self._responses(eos, family))
        if not is_traced(terms) and self._frequencies and np.isnan(terms).any():
            raise SolverError(_SPIN_FAILED)
        return terms

    def family(self, eos: AbstractEOS, frequency_hz: float = 0.0) -> Branches:
        """The stars with which the observations are compared. A failure is left in its `status`.

        Args:
            eos: The equation of state.
            frequency_hz: The spin of one of the observations, for its masses and equatorial radii.
        """
        options = {name: getattr(self, name) for name in ("lightest", "branches", "stars", "steps")}
        family = stable_branches(eos, causal=self.acausal != "keep", throw=False, **options)
        if not frequency_hz:
            return family
        if frequency_hz not in self._frequencies:
            raise InputError(f"No observation has frequency_hz = {frequency_hz:g}.")
        response = self._responses(eos, family)[self._frequencies.index(frequency_hz)]
        return _spun_family(family, response, frequency_hz, self.lightest)

    def with_spin_of(self, eos: AbstractEOS) -> Self:
        """A likelihood that costs no more than a static one, since it solves its rotating stars only now.

        It keeps their relative gains of mass and radius per Ω²R³/M, which depend little on the matter.

        Args:
            eos: Matter near the posterior, such as its best fit.
        """
        responses = self._solved_responses(eos, self.family(eos).check())
        if not is_traced(responses) and not all(np.isfinite(np.asarray(x)).all() for _, x in responses):
            raise SolverError(_SPIN_FAILED)
        return eqx.tree_at(lambda each: each.responses, self, responses, is_leaf=lambda node: node is None)

    @printable
    def __repr__(self) -> str:
        frozen = ", with a fixed response to spin" if self.responses else ""
        title = f"Likelihood of stars from {self.lightest:g} M☉ on, acausal={self.acausal!r}{frozen}"
        return "\n  ".join([title, *map(repr, self.observations)])

    @property
    def _frequencies(self) -> list[float]:
        return sorted({each.spin_hz for each in self.observations} - {0})

    def _responses(self, eos: AbstractEOS, family: Branches) -> tuple[SpinResponse, ...]:
        return self._solved_responses(eos, family) if self.responses is None else self.responses

    def _solved_responses(self, eos: AbstractEOS, family: Branches) -> tuple[SpinResponse, ...]:
        solved = _spin_response if is_traced(family) else spin_response
        return tuple(solved(eos, family, spin, self.lightest, self.rotating) for spin in self._frequencies)


_spin_response = jax.jit(spin_response, static_argnums=3)
_spun_family = jax.jit(spun_family, static_argnums=3)


@jax.jit
def _terms(likelihood: Likelihood, static: Branches, responses: tuple[SpinResponse, ...]) -> Array:
    families, spans = {0.0: static}, {0.0: static.mass_span}
    for spin, response in zip(likelihood._frequencies, responses, strict=True):
        families[spin] = spun = spun_family(static, response, spin, likelihood.lightest)
        # Stars too light to hold this spin keep their share of the prior.
        spans[spin] = static.mass_span + jnp.maximum(spun.max_mass - static.max_mass, 0)

    def term(observation: AbstractObservation) -> Array:
        family, span = families[observation.spin_hz], spans[observation.spin_hz]
        normalised = observation.stars if likelihood.mass_prior == "to_maximum" else 0
        return observation.log_likelihood(family) - normalised * jnp.log(span)

    excluded = static.status == Status.UNSTABLE.value
    if likelihood.acausal == "reject":
        excluded |= static.ok & static.cut_by_causality
    return jnp.where(excluded, -np.inf, jnp.stack([term(each) for each in likelihood.observations]))
