"""What a trial depends on besides its hyperparameters: the user's code, and the files and variables that it reads.

`users_code` hashes the code before a trial, for its key. `recording` notes what the trial then reads, and `inputs`
compares that with the present before the trial is reused.
"""
