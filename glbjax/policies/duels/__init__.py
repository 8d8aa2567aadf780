"""Dueling policies.

These choose pairs of items.
"""
