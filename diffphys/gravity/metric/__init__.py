"""Metrics on a three-dimensional grid: the conformally flat one of any matter, and a star's own.

`cfc` samples a star, or takes `matter` that `matter_files` may have read, and returns a `metric`.
`cfc_equations` solves the equations in turn, each with `cfc_scalar`, and `cfc_exterior` adds the sources that
lie outside the box. `initial_data` solves nothing, but samples a star for an evolution code.
"""
