"""Figures that a failed check shows."""
