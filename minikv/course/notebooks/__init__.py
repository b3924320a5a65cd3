"""Writing the notebooks, and reading a learner's copies."""
