"""The search of one task, shape and device: it runs a strategy within a budget."""
