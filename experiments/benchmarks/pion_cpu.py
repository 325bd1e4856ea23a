"""The pion's collision integral beside quadax on one CPU core, and the width.

python experiments/benchmarks/pion_cpu.py [DEGREE [VARIANT ...]]

R is at T = 160 MeV and Γ = 50 MeV. The peer gets the same integrand, with our variables, maps and panels laid
out on a box, and is asked for 1e-3. It also runs without the maps and, as the variant "clustered", with our
clustering at the ends of panels as well. The errors are against an independent code. Our first rule is chosen
for this temperature, and the second is also within 1e-4 at T = 80, 100 and 180 MeV.
"""

import os

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before any library starts its threads
os.environ["JAX_PLATFORMS"] = "cpu"

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import quadax
from measure import as_text, first_and_warm, print_header, print_machine, print_row

from diffphys import pion
from diffphys.pion import collisions
from diffphys.quadrature import Linear
from diffphys.quadrature.panels import panels
from diffphys.quadrature.problem import Problem
from diffphys.quadrature.rules import Rule, Table
from diffphys.quadrature.stages import read

MODEL, RATE, WIDTH = pion.NJL(), 49.1995, 49.29475


def ours(points, max_error, field, width):
    return pion.Width(points, max_error=max_error).rates(field, field.temperature, width).net, None


def peer(degree, variant, field, width):
    gas = collisions.Gas(field, field.temperature, functools.partial(pion.njl_amplitude, field))
    problem = collisions.off_shell(functools.partial(Problem, dtype=np.dtype(float), finite=True), gas, width)
    stages, start = problem.stages, problem.stages.start(problem.constants)

    def on_box(point):
        """Panel i of a level lies between i and i + 1."""
        values, weight = start, -jnp.expm1(-field.pion_mass / field.temperature)
        for k, level in enumerate(problem.levels):
            i = jnp.clip(point[k].astype(int), 0, level.panels - 1)
            v = (point[k] - i)[None]
            rule = (
                Rule(v**2 * (3 - 2 * v), 6 * v * (1 - v))
                if variant == "clustered" and k < 4
                else Rule(v, jnp.ones(1))
            )
            bounds = read(stages.outputs[k], values)
            laid = panels(
                level, bounds._replace(map=Linear()) if variant == "unmapped" else bounds, Table(rule)
            )
            values, weight = (
                stages.enter(k, values, laid.x[i, 0]),
                weight * laid.spans[i] * laid.weights[i, 0],
            )
        return weight * read(stages.outputs[-1], values)

    box = [np.arange(level.panels + 1.0) for level in problem.levels]
    value, info = quadax.cubegm(on_box, box, epsabs=0.0, epsrel=1e-3, degree=degree, max_nregion=4000)
    return value, info.err / value


def report(label, case):
    run = functools.partial(jax.jit(case), MODEL.mean_field(160.0), 50.0)
    (first, warm), (value, claim) = first_and_warm(run, 7), run()
    print_row(label, first, 1e3 * warm, float(abs(value / RATE - 1)), "" if claim is None else float(claim))


def main(degree=9, *variants):
    print_machine("quadax")
    print_header("Case", "First call, s", "Later, ms", "Error", "The peer's estimate")
    for points, max_error in (
        ((12, 7, 5, 6, 5), None),
        ((12, 8, 7, 8, 5), None),
        (pion.Width().points, None),
        (pion.Width().points, 1e-4),
    ):
        label = f"R, {points} points" + (f", certified to {as_text(max_error)}" if max_error else "")
        report(label, functools.partial(ours, points, max_error))
    for variant in variants or ("unmapped", "mapped"):
        report(f"quadax, degree {degree}, {variant}", functools.partial(peer, int(degree), variant))
    width = functools.partial(pion.Width(), MODEL, 160.0)
    first, warm = first_and_warm(width)
    print_row("the self-consistent width", first, 1e3 * warm, float(abs(width().width / WIDTH - 1)), "")


if __name__ == "__main__":
    main(*sys.argv[1:])
