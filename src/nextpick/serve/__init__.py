"""Lists over HTTP, through the same scoring path as batch."""
