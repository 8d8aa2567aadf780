"""`gb.simulate`, `gb.trace`, `gb.sweep` and `gb.tune`, and study files."""
