"""Trees as rows: counting, selecting, writing and joining them."""
