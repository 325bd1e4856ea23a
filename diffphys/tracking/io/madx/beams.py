"""The numbers of a BEAM that MAD-X ties to others, and the ring that a beam with bv=-1 sees."""

import dataclasses
import math
from collections.abc import Container, Mapping

from ...elements.catalogue import stem
from ...lattice.beam import ENERGY, MASS
from ...lattice.definitions import Lattice
from ...lattice.expressions import Expression, is_number, substitute

Numbers = Mapping[str, float]

OF_THE_RING = ("beam->circ", "beam->freq0")  # MAD-X takes them from the sequence that is used
# BEAM accepts these, but they keep their defaults. The two that are NaN follow from the particle.
_IGNORED = {"deltap": 0, "u0": 0, "qs": 0, "dtbyds": 0, "n1min": -1, "alfa": math.nan, "arad": math.nan}
# The first of a pair wins, and the second follows from it at each BEAM that does not give the second alone.
_PAIRS = (("beam->circ", "beam->freq0"), ("beam->npart", "beam->bcurrent"))
# What acts with the other sign on a beam with bv=-1.
_MAGNETIC = frozenset("k0 k1 k1s k2 k2s k3 k3s ks ksi knl ksl dknl dksl kick hkick vkick".split())  # noqa: SIM905


def _beta_gamma(numbers: Numbers) -> float:
    energy, mass = numbers.get(ENERGY, 1.0), numbers[MASS]
    return math.sqrt(energy - mass) * math.sqrt(energy + mass) / mass if 0 < mass < energy else math.nan


def rescaled_emittances(before: Numbers, given: Numbers, now: Numbers) -> dict[str, float]:
    """The emittances that a BEAM changes without giving them: exn = βγ·ex, where ex outlasts the energy."""
    changed = {}
    for plain, normalised in (("beam->ex", "beam->exn"), ("beam->ey", "beam->eyn")):
        if normalised not in now:
            continue
        if plain not in given and normalised in given:
            key, value = plain, given[normalised] / _beta_gamma(now)
        elif plain in now:
            key, value = normalised, now[plain] * _beta_gamma(now)
        else:
            key, value = normalised, before[normalised] / _beta_gamma(before) * _beta_gamma(now)
        # SAVE writes both to ten digits, and those are kept.
        if key in now and math.isfinite(value) and not math.isclose(value, now[key], rel_tol=1e-8):
            changed[key] = value
    return changed


def stale_numbers(before: frozenset[str], given: Numbers, now: Numbers) -> frozenset[str]:
    """The numbers whose value in MAD-X is no longer the one that was given."""
    stale = {key for key in before if key not in given}
    stale |= {
        f"beam->{name}" for name, usual in _IGNORED.items() if now.get(f"beam->{name}") not in (None, usual)
    }
    for first, second in _PAIRS:
        stale.add(first if second in given and first not in given else second)
    return frozenset(stale & now.keys())


def reversed_fields(lattice: Lattice, with_k0: Container[str]) -> Lattice:
    """The lattice in which a beam with bv=1 moves as one with bv=-1 does in this one.

    Args:
        with_k0: The bends whose k0 is not 0. MAD-X keeps their face angles, and turns those of the others.
    """

    def seen(parameter: str, value: Expression) -> Expression:
        """Applied twice this changes nothing, so it also gives an expression the attribute that it read."""
        name, _, attribute = parameter.partition("->")
        if not attribute or name not in lattice.definitions:
            return value
        kind = lattice.definitions[name].kind
        if (kind.kind, attribute) == ("rfcavity", "lag"):
            return (0.5 - value[0],) if is_number(value) else (0.5, *value, "-")
        of_bend = ("angle",) if name in with_k0 else ("angle", "e1", "e2")
        own = of_bend if kind.is_bend else ("lag", "tilt") if kind.kind == "crabcavity" else ()
        if stem(attribute) in _MAGNETIC or attribute in own:
            return (0.0 - value[0],) if is_number(value) else (*value, "-()")
        return value

    def changed(parameter: str | None, value: Expression | None) -> Expression | None:
        if value is None and parameter and parameter.endswith(("->e1", "->e2")):
            value = lattice.expression(*parameter.split("->"))
        return value and seen(parameter or "", substitute(value, lambda key: seen(key, (key,))))

    cavities = [name for name, family in lattice.definitions.items() if family.kind.kind == "rfcavity"]
    lattice = lattice.declare(f"{name}->lag" for name in cavities)
    singles = {
        (i, key): seen(f"{lattice.names[i]}->{key}", (x,))[0] for (i, key), x in lattice.singles.items()
    }
    return dataclasses.replace(lattice.map_expressions(changed), singles=singles)
