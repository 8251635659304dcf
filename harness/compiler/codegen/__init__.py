"""From statements to a C++ function that can be called."""
