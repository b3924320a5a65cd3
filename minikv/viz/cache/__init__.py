"""Figures of pages, tables and pools."""
