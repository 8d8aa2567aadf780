"""Multinomial-logit policies.

These are the published policies for assortments, and for arms with several outcomes.
"""
