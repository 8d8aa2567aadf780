"""Linear policies.

These fit a linear model by least squares.
"""
