"""Evolution in time.

`solvers` checks a call and makes a `job`, which returns a `run`. The job lays out its steps with `schedule`,
from a given dt or from `stability` and `pulses`, and with `dt=None` refines them by `control`. `evolution`
takes them in blocks, by one of the methods in `steps`. After each block `diagnostics` and `boundaries` look
for failures, `estimates` adds up the error, and `resumption` keeps a checkpoint. `RK4IP` finds its
steps by `adaptive`. For a fibre the job also asks `fibres.grid_error`.
"""
