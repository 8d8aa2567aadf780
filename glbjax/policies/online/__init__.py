"""Online policies.

These take one step for each reward, in place of a fit to the history.
"""
