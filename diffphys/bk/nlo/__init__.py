"""The numerics beyond leading order, which the kernels and `dis` call.

`delays` integrates equations in which the daughters lag behind their parent. `two_partons` has the terms of
the evolution with two emitted partons. `impact_factors` has the photon's weights, and `scattering` the
structure functions from them.
"""
