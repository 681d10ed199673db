"""From cells to ids, numbers and times."""
