"""From bytes to one frame for each file."""
