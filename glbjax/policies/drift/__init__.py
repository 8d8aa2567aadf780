"""Policies that follow a theta* that moves."""
