"""ALBA on a GPU, beside Xsuite: python experiments/benchmarks/tracking_gpu.py alba.madx

Xsuite needs CuPy. Its thin line takes a minute to prepare, so it is kept in output/.
"""

import contextlib
import functools
import os
import sys
from pathlib import Path

os.environ["XSUITE_ALLOW_KERNEL_COMPILATION"] = "1"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import numpy as np
import xobjects
import xtrack
from alba_bunch import bunch, one_turn_error, own_error
from measure import first_and_warm, print_header, print_machine, print_row

from diffphys import tracking

PARTICLES, TURNS = 262144, 50
AXIS, APERTURE_TURNS = np.linspace(-0.03, 0.03, 61), 1000


def thick_line(path):
    line = xtrack.load(path, format="madx")["ring"]
    line.set_particle_ref("electron", p0c=3e9)
    return line


def thin_line(path, cache=Path("output/alba_thin_line.json")):
    """Xsuite's fastest form: thin slices, merged by its optimiser."""
    if not cache.exists():
        line = thick_line(path)
        sextupoles = xtrack.Strategy(slicing=xtrack.Teapot(5), element_type=xtrack.Sextupole)
        line.slice_thick_elements([xtrack.Strategy(slicing=xtrack.Teapot(4)), sextupoles])
        cache.parent.mkdir(exist_ok=True)
        with contextlib.chdir(cache.parent):  # Xsuite's C builds fail beside a pyproject.toml
            line.build_tracker(compile=False)
            line.optimize_for_tracking(compile=False, verbose=False)
        xtrack.Line(elements=dict(line.element_dict), element_names=list(line.element_names)).to_json(cache)
    return xtrack.load(cache)


def exact_line(path):
    line = thick_line(path)
    line.configure_drift_model(model="exact")
    line.configure_bend_model(
        core="bend-kick-bend", edge="full", integrator="yoshida4", num_multipole_kicks=14
    )
    straight = {"model": "drift-kick-drift-exact", "integrator": "yoshida4"}
    line.configure_quadrupole_model(num_multipole_kicks=14, **straight)
    line.configure_sextupole_model(num_multipole_kicks=7, **straight)
    return line


def xsuite_tracker(line):
    context = xobjects.ContextCupy()
    line.build_tracker(_context=context, use_prebuilt_kernels=False)

    def prepare(**coordinates):
        return xtrack.Particles(p0c=3e9, mass0=xtrack.ELECTRON_MASS_EV, _context=context, **coordinates)

    def track(particles, turns):
        particles = particles.copy()
        line.track(particles, num_turns=turns)
        context.synchronize()
        return context.nparray_from_context_array(particles.x[:64])

    return prepare, track


def main(path):
    print_machine("xtrack")
    ring, particles = tracking.read_madx(path), tracking.Particles(**bunch(PARTICLES))
    x, y = (axis.ravel() for axis in np.meshgrid(AXIS, AXIS))
    scale = 1e9 / PARTICLES / TURNS
    print_header("Code", "A particle-turn, ns", "Speed-up", "Aperture, s", "First call, s", "Error, m")
    for model, build in (("matrix", thin_line), ("exact", exact_line)):
        prepare, track = xsuite_tracker(build(path))
        error = one_turn_error(ring, model, track(prepare(**bunch(64)), 1))
        _, peer = first_and_warm(functools.partial(track, prepare(**bunch(PARTICLES)), TURNS), repeats=1)
        _, aperture = first_and_warm(functools.partial(track, prepare(x=x, y=y), APERTURE_TURNS), repeats=1)
        print_row(f"Xsuite, {build.__name__.replace('_', ' ')}", scale * peer, "", aperture, "", error)
        for backend, dtype in (("kernel", "float64"), ("kernel", "float32"), ("xla", "float64")):
            tracker = tracking.Tracker(model, backend=backend, dtype=dtype)
            first, own = first_and_warm(functools.partial(tracker, ring, particles, TURNS))
            grid = functools.partial(
                tracking.dynamic_aperture, ring, AXIS, AXIS, 0.0, APERTURE_TURNS, tracker
            )
            label = f"diffphys {model}, {backend}, {dtype}"
            print_row(
                label, scale * own, peer / own, first_and_warm(grid)[1], first, own_error(ring, tracker)
            )


if __name__ == "__main__":
    main(sys.argv[1])
