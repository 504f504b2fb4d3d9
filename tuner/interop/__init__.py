"""Other tools' files, drafting a task from a source file, and looking up exported winners."""
