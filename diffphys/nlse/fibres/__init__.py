"""Pulses in optical fibres, in ps, m and W.

A `fibre` is an equation of two terms, one for dispersion and loss and one for the nonlinear response. Its
dispersion may come from a `table`. `RK4IP` returns a fibre's `run`, which `spectra` and `plots` read.
`grid_error` measures what its window and spacing cost.

The envelope is A(T) = ΣÃ(Ω)exp(−iΩT), with Ω = ω − ω₀. So Ω is minus the wavenumber k of the grid.
"""
