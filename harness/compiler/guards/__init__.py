"""Which Python state a call reads, and checking before each later call that it is unchanged."""
