"""Running jobs on this machine."""
