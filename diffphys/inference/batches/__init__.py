"""Many runs of a model at once.

`chunks` compiles a job for as many members as suit the device, and runs any number of them. For a batch of
fits, `data_sets` checks or draws the data, `newton` is the compiled search, and `driver` runs it from Python.
`ensemble` finds the minima and the intervals with that, and `refits` holds the result.
"""
