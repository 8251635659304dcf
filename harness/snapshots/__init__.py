"""Saving the state of live objects as plain data, and bringing it back. It knows nothing of training."""
