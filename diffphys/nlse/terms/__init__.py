"""Terms beyond the cubic equation: iψₜ = Lψ + Wψ + N.

`kinds` has the four public base classes, whose methods get a `space`. `stated` makes a term of each kind from
a plain function. `absorption`, `contact`, `rabi` and `rotation` are the terms behind the arguments of
`Equation`, and `dipolar`, `lee_huang_yang`, `three_body`, `spin` and `noise` those of condensates. `traced`
checks a list of terms on a grid, and turns it into the arrays and traces that solvers use.
"""
