"""Policies that ignore the features."""
