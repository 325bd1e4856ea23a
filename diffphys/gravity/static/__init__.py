"""Static stars.

`structure` integrates the equations from the centre to the surface. `tov` turns that into a `star`, which has
the global numbers and the profiles. `sequences` searches over the central density for a mass or the maximum.
`branches` sketches all the stable stars at once, twins included, for likelihoods.
"""
