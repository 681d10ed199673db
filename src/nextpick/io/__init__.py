"""From what users give to a dataset, and from lists to files and databases."""
