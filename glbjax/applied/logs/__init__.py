"""The parts of `gb.replay`: what a log's logger did, how a policy goes through it, and what that shows."""
