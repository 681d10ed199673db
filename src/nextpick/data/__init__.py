"""The core types: an encoded log with its ids, attributes and schema, and the views that signals get of it."""
