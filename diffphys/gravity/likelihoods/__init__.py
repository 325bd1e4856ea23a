"""The likelihood of an equation of state, given observations of neutron stars.

`base` has the class of observations, of which `mass_radius`, `merger` and `pulsar` are the built-in kinds.
`mixture` turns posterior samples into a smooth density. `joint` multiplies the observations, and `spin` gives
a fast pulsar its rotation.
"""
