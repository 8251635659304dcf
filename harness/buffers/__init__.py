"""Replay buffers and minibatches."""
