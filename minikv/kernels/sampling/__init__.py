"""Picking the next token of every request, on the device."""
