"""One trial in one process: what an algorithm is given, evaluation, checkpoints and Hogwild workers."""
