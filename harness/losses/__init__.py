"""Policy objectives, value losses, returns and trust regions."""
