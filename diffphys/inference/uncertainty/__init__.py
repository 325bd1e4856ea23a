"""What a fit says beyond its linearised errors.

`valleys` follows the floor of a valley, for `profiles` and for the sampler. `surface` gives the cost with
some parameters held and the rest optimised, in which `profiles` and `contours` find their `crossings`.
`propagation` carries the errors to derived quantities, and `goodness` gives the p-value of counts.
"""
