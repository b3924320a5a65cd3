"""Figures of an engine at work."""
