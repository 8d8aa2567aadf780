"""Policies that look for the best arm, whatever that costs."""
