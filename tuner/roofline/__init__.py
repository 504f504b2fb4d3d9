"""What a device could do at best, and what that says of a config without running it."""
