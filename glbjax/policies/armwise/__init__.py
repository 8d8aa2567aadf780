"""Multi-armed policies.

These ignore the features.
"""
