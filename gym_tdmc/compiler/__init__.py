"""The corner that turns ordinary classes into machine code. Writing a rule or a dynamics needs none of it.

A `Struct` is a Python object whose declared fields live in one block of memory. Its methods run as they are in
Python, and `Native` compiles the same methods to work on the same memory.
"""
