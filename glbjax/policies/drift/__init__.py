"""Non-stationary policies.

These follow a theta* that moves. At their papers' widths they mostly explore, so tune their `scale`. Each default
discount is kept between 1/2 and 1 - 1/T, and takes P·X for the path length P if the arms have norms of up to X.
"""
