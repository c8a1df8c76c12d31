"""Turns ordinary classes into machine code. It is the only place that knows numba's insides.

A `Struct` is a Python object whose declared fields live in one block of memory. Its methods run as they are in
Python, and `Native` compiles the same methods to work on the same memory. A rule or a dynamics needs only the fields.

Start at `struct` and `fields`, and then follow `native`. It takes a struct's `layout`, has `lowering` and `inlining`
write the code (a user's with Python's `semantics`), and keeps it in the `cache` under its `identity`.
docs/architecture.md has the reasons.
"""
