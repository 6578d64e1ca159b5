"""Ready-made tools whose limits are enforced in code. No toolkit imports another."""
