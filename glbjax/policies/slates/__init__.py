"""The published policies for slates."""
