"""Tasks: the keys of a task file (`spec`), loading it (`file`), and the result (`task`)."""
