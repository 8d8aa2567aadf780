"""The layouts in which a block of seeds is computed, with the seeds on the last axis, and their barriers."""
