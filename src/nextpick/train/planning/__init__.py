"""Fit a recipe to a log: which signals pay for their time, how many candidates each gets, and what a budget allows."""
