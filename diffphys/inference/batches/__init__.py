"""Many runs of a model at once.

`chunks` compiles a job for as many members as suit the device, and runs any number of them. `newton` is the
search that each member of a batch of fits makes, `ensemble` gives it the data sets and drives it, and
`refits` holds the result.
"""
