"""How a log's items came to be shown: when, to whom, and whether at random."""
