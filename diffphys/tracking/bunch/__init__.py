"""The bunch that a ring stores: its size, its lifetime, and the scattering inside it.

`emission` says where the ring radiates, from which follow the `equilibrium` and the `tapering`. `matched`
draws particles. `touschek` and `intrabeam` average local rates over the points of `sampling`, for the bunch
that `parameters` describes, and `steady` balances the growth against the damping.
"""
