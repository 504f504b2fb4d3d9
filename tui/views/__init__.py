"""Each view is a function from what is known, and a size, to lines."""
