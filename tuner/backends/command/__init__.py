"""The command backend: a task's own programs build, check and measure, with no shell between."""
