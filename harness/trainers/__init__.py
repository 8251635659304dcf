"""Other people's training code as variants: they train, and we count the steps and keep the score."""
