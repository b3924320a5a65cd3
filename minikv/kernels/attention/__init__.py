"""Attention over a paged cache: decode, extend, and merging."""
