"""The GPU report: one command that checks and measures Fleet on a machine's GPU."""
