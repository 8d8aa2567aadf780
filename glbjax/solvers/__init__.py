"""The one fit that serves every policy.

The solvers work on a block of seeds, with the seeds on the last axis of every array, which is the layout
that a CPU vectorises. `batching.over_seeds` presents them as functions of one seed.
"""
