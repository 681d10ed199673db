"""Compiled loops over flat arrays. They know nothing of users or items."""
