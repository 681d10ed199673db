"""Queries in, and lists out."""
