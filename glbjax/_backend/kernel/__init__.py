"""Turns one seed's JAX code into one C++ function, which a thread of an NVIDIA GPU runs, or this machine's processor.

`stablehlo` reads what JAX lowered. `regions` walks it, and `operations` and `linalg` write each operation as `code` on
`arrays` of `scalars`. `program` lays the seeds out in memory around that code, and a `target` compiles and runs it.
"""
