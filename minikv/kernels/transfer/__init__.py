"""Moving pages between a device and its host."""
