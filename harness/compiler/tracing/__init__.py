"""Watching the torch operations of a call: for their effects, and to record them."""
