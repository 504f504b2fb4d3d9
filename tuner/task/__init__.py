"""A task: what its file may say (`spec`), how it is read (`file`), and what follows (`task`)."""
