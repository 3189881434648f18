"""What is done to the arrays at the leaves: joining, padding, and making them of numbers."""
