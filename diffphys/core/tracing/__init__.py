"""All that depends on JAX's internals, which `tests/core/test_tracing.py` checks against each release.

`jaxprs` walks, replays and compares traced functions, and `indices` uses it to check a model's indexing.
`reuse` keeps compiled programs by their traces.
`batches` finds the `vmap` around a solver, and `transposes` gives a linear map its own transpose.
`persistent_cache` puts a store behind JAX's compilation cache, and `scan_rules` mends second derivatives in
older releases. `internals` has the remaining names. No other file imports from `jax.core`, `jax.extend` or
`jax.interpreters`.
"""
