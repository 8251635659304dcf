"""The built-in experiments. Each is loaded by its path, just as a user's own file is."""
