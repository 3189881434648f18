"""Run with `python -m benchmarks`. `docs/performance.md` explains the method."""
