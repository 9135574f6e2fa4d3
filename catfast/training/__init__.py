"""Training: the loop, and the run around it."""
