"""Policies that fit a generalized linear model to all their data, and play the best arm of a confidence set."""
