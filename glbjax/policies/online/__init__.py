"""Policies that take one step for each reward, in place of a fit."""
