"""The one play loop, and `gb.rollout`. It is pure: it has no thread, file, clock or progress bar."""
