"""Rotating stars, by the self-consistent field method, in general relativity or with conformal flatness.

`meridian` is the grid with its Poisson solver, `theories` has the field equations, and `cell_matter` the
matter in each cell. `equilibrium` is one iteration, which `anderson` takes to a fixed point: `spin_up` steers
it to the wanted spin, and `searches` repeats that for a mass. `solver` checks the arguments and builds a
`rotating_star`, with its error from `accuracy`. That holds a `spacetime`, in which `exterior` finds the
quadrupole and the orbits. `sequences` makes batches of stars.

Concrete values run through the same source in NumPy, and wait for no compiler.
"""
