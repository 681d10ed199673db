"""From a log's frames to the rows that say what customers wanted."""
