"""The networks behind the `towers` signal. PyTorch trains them; serving needs only their arrays."""
