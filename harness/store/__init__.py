"""Records on disk: the only source of truth."""
