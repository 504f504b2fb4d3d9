"""Knobs, the rules over them, and the regions that strategies propose from."""
