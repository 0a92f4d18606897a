"""Side-by-side timings of this project and its peers. Run ``python -m benchmarks``."""
