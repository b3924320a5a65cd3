"""Slots and attention for a tree of draft tokens."""
