"""Policies that fit a linear model by least squares."""
