"""What the lessons experiment with."""
