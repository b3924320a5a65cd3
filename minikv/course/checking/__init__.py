"""From a learner's answer to a verdict."""
