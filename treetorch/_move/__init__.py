"""`to` and the conversions, which replace each array and keep all else."""
