"""What every command shares: option types, completion, output, log messages and progress bars."""
