"""From the user's arguments to a function of one real vector.

`parameters` flattens `start` into a vector with bounds, `observations` the data and their errors, and
`constraints` the priors. `labels` reads pandas and xarray objects for them. `model` traces the user's
functions and compiles their derivatives. `objective` joins these into what the optimisers lower: a loss, or
one of the `likelihoods`. `description` holds all of it for a fit, and for its profiles, toys and posterior.
`concrete` calls the function without tracing it, for small matches.
"""
