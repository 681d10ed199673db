"""What several signals share."""
