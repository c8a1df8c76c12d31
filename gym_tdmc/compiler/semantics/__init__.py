"""Making a user's compiled code compute what Python would.

Start at `rewriting`, which turns each step of a function into one of `operations`. Those work on the tagged numbers of
`scalars`, by `arithmetic` and `arrays`, which can call NumPy's own `loops` and the `interpreter`.
"""
