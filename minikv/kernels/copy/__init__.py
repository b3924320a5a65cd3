"""Moving slots in every layer at once."""
