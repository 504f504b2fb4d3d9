"""The values and errors that every layer of the tuner shares."""
