"""Randomized and greedy policies.

These fit a generalized linear model, and explore at random or not at all. The defaults are practical values, and the
papers' proofs need far larger ones.
"""
