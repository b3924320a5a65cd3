"""A cache of eight-bit floats."""
