"""Figures of what attention computes."""
