"""From samples to a batch, and back."""
