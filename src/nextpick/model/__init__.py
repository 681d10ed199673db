"""A fitted model: its parts, and its folder."""
