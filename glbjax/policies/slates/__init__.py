"""Slate policies.

These are the published policies for slates.
"""
