"""Models that know nothing about caches, and how they are loaded."""
