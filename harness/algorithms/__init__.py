"""One file an algorithm: its config, its loss and its loop."""
