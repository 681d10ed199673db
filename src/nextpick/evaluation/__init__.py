"""Backtests, comparisons of files and experiments, with their reports; scoring and blending files of lists."""
