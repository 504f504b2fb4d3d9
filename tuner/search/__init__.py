"""One task, shape and device: a strategy, the ladder and a budget."""
