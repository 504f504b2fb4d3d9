"""Other tuners' files."""
