"""Policies that choose pairs."""
