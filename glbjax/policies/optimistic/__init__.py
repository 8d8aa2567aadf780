"""Optimistic policies.

These fit a generalized linear model to all their data, and play the arm with the greatest upper confidence bound.
"""
