"""The adaptive steps of `RK4IP`.

A `pilot` run chooses them by the local error. `refinement` divides them until the global error is small, or
`single_pass` checks the pilot and keeps it. `replay` does either under a transformation.
"""
