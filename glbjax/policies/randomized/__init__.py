"""Policies that fit a generalized linear model, and explore by chance or not at all."""
