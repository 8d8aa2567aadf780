"""From a table or a log to a ranking of policies."""
