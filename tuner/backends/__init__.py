"""The built-in backends, what they share, and finding devices."""
