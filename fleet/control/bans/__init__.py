"""Bans: what they close, how they change, and how people write them."""
