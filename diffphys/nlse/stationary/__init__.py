"""Stationary states and their small oscillations.

`energy` is the functional that `ground` minimises, and whose Hessian `modes` diagonalises. Without a guess,
`starts` lists the initial fields, from the `wells` of the potential. With one, `symmetry` keeps its vortices
and nodes, and `circulation` says if a vortex was lost. `excited` finds the other stationary states, and
`indefinite` their modes. `implicit` differentiates both kinds of state. `apex` gives the magnetic potential
of a spinor with one occupied component.
"""
