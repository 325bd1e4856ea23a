"""The time-stepping methods. Each has an `advance` that takes one block of steps.

`method` chooses one. `split_step` and `rk4ip` are spectral, and share `fourier`; `components` and
`coalescing` shape their kernels for a GPU. `rk4_xla` and `rk4_gpu` schedule the formulas of `nlse.scheme` for
XLA and for NVIDIA GPUs, and `rk4_adjoint` and `rk4_adjoint_gpu` their transposes on a line. `loops` repeats a
step, and `slabs` slices a field that may be split over devices.
"""
