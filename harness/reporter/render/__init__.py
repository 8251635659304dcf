"""Tables, as files."""
