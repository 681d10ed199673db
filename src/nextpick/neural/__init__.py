"""The networks behind the `towers` signal. PyTorch trains them, and ONNX Runtime runs them to recommend."""
