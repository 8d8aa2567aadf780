"""The statistics of a user's table: its fit, whether its items differ, and what a context is worth."""
