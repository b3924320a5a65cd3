"""The solutions of the exercises that the engine has no use for, by topic."""
