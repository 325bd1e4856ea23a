"""Iterated adaptive quadrature with extrapolation, for the integrals on which product rules fail.

Each inner integral is adapted for its own outer point, so a kink or a singularity may move with it. `sides`
gives each half of a panel a logarithmic variable, `intervals` applies the rule in it, and `line` bisects one
level. `extrapolation` supplies the part next to a singular end. `nest` joins the levels, and `derivatives`
integrates each derivative as an integral of its own, whose integrand comes from `motion`.
"""
