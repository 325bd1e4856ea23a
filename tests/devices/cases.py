"""One problem of each kind, as `case(mesh, p) -> array` with a parameter near 1. No size divides by four,
except where the name says so."""

import functools

import jax.numpy as jnp
import numpy as np

import diffphys as dp
from diffphys import gravity, multigrid, nlse, pion, quadrature, tracking


@functools.cache
def ring():
    drift, bend = tracking.Drift("d", l=0.5), tracking.SBend("b", l=1.5, angle=np.pi / 8)
    qf, qd = tracking.Quadrupole("qf", l=0.3, k1=1.6), tracking.Quadrupole("qd", l=0.3, k1=-1.7)
    return tracking.Ring(
        8 * [qf, tracking.Sextupole("s", l=0.1, k2=30.0), bend, drift, qd, drift, bend, drift]
    )


def particles(mesh, p, **options):
    x = p * np.array([1, 2, 3, 90, 4, 5, 6]) * 1e-3  # one is lost
    tracker = tracking.Tracker("matrix", mesh=mesh)
    tracks = tracker(ring().set({"qf->k1": 1.6 * p}), tracking.Particles(x=x, y=1e-3), 40, **options)
    return jnp.nan_to_num((tracks.history or tracks.particles).x) * tracks.alive + tracks.turns_survived / 1e4


def recorded_particles(mesh, p):
    return particles(mesh, p, turn_by_turn=True, per_particle={"s->k2": p * np.arange(20.0, 27.0)})


def nodes(mesh, p):
    limits = [(0, np.inf), (0, lambda x: p * x)]
    return quadrature.Nested(14, mesh=mesh)(lambda x, y: jnp.exp(-p * x) * jnp.cos(y / 4), limits).value


def pion_width(mesh, p):
    return pion.Width((10, 6, 6, 6, 4), max_error=None, mesh=mesh)(pion.NJL(), 150.0 * p).width


def batch(mesh, p):
    def star(density):
        return gravity.TOV()(gravity.Polytrope(100.0 * p, 2.0), density).mass

    return dp.batch(star, mesh=mesh)(p * np.linspace(1e-3, 2e-3, 5))


def poisson(mesh, p, shape=(33, 17, 17), **options):
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij", sparse=True)
    source = jnp.exp(-8 * p * (x - 0.2) ** 2 - 9 * y**2 - 7 * (z + 0.1) ** 2)
    given = {"diagonal": p * (1 + x**2), "boundary_values": p * x * y + z}
    given = {} if options.get("boundary") == "isolated" else given
    return multigrid.Poisson(mesh=mesh, **options)(source, 0.1 * p, **given).u


def metric(mesh, p, points=17):
    solver = gravity.CFC(points, 12.0, mesh=mesh)
    x, y, z = solver.coordinates
    energy = 5e-4 * p * jnp.exp(-((x - 1) ** 2 + y**2 + z**2) / 9)
    return solver(gravity.Matter(energy_star=energy, stress_star=energy / 5)).lapse


def waves(mesh, p, solver=nlse.RK4, boundary="msd", points=(18, 7, 6), **terms):
    grid = nlse.Grid([(-n / 4, n / 4) for n in points], points, boundary)
    x, y, *_ = grid.coordinates
    bump = jnp.exp(-sum((q - 0.3 * p) ** 2 for q in grid.coordinates))
    equation = nlse.Equation(a=0.5, s=-p, potential=lambda t, x, *_: p * jnp.cos(x + t) / 10, **terms)
    psi0 = (1 + bump / 50) * jnp.exp(0.05j * jnp.sin(p * x + y))
    run = solver(dt=0.005, mesh=mesh)(equation, grid, psi0, [0.1, 0.3])
    return run.psi.real + 2 * run.psi.imag + run.norm_change


def split_step(mesh, p, points=(18, 7, 6), **terms):
    return waves(mesh, p, nlse.SplitStep, "periodic", points, **terms)


def soft_core(t, kx, ky):
    return jnp.exp(-(kx**2) - ky**2 / 2)


partial = functools.partial
CASES = {
    "particles": particles,
    "recorded particles": recorded_particles,
    "nodes": nodes,
    "pion": pion_width,
    "batch": batch,
    "poisson": poisson,
    "poisson, three levels": partial(poisson, shape=(129, 33, 33), method="full"),
    "poisson, robin": partial(poisson, boundary="robin", method="full"),
    "poisson, isolated": partial(poisson, boundary="isolated"),
    "poisson, relaxation on fewer planes than devices": partial(
        poisson, shape=(3, 5, 9), method="relaxation"
    ),
    "metric": metric,
    "rk4, msd": waves,
    "rk4, dirichlet, rotating": partial(waves, boundary="dirichlet", points=(9, 8), rotation=0.3),
    "rk4, periodic": partial(waves, boundary="periodic"),
    "rk4, periodic, divisible": partial(waves, boundary="periodic", points=(16, 8, 6)),
    "split step": split_step,
    "rk4ip, with a non-local term": partial(
        waves, solver=nlse.RK4IP, boundary="periodic", points=(9, 8), terms=nlse.NonLocal(soft_core)
    ),
    "split step, rotating, divisible": partial(split_step, points=(16, 8, 6), rotation=0.3),
}
