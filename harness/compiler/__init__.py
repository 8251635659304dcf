"""Turns one call of a torch function into one C++ function, for networks so small that torch's overhead dominates.

First the call runs eagerly, while `tracing` watches what it does to tensors and `guards` which Python state it reads.
Then `tracing` records it, and `lowering` writes each operation down as statements of `ir`. `codegen` merges the loops
and spells them in C++, which `builds` compiles and caches. A `compilation` holds the result with its guards, and
compares it with eager. A `program` chooses among a function's compilations, or runs it eagerly.
"""
