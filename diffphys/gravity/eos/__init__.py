"""Equations of state.

`base` has the class that users extend with one function, which `from_pressure` turns into a `barotrope`: all
that the solvers see of matter.
`polytropes`, `spectral`, `sound_speed`, `constant_speed`, `self_bound` and `tabulated` are the built-in
kinds, and `crust` puts one under another. `formats` reads a table from a file, by the parts in `io`.
`validation` checks its rows, and `surface` finds where it meets the vacuum, or joins a crust to it.
"""
