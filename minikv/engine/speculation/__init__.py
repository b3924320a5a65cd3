"""Speculative decoding: drafters guess a few tokens, and the model verifies them in one pass."""
