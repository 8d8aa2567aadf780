"""Policies for best-arm identification.

These look for the best arm, whatever that costs.
"""
