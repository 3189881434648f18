"""Epochs of batches."""
