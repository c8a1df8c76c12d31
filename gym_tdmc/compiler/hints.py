"""Hints to the compiler. They change no result."""


def rarely(condition: bool) -> bool:
    """The condition itself. Compiled code is laid out, and its registers given out, for the case that it is false."""
    return condition
