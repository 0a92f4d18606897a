"""numba's decorators, and the scalar functions that compiled loops call."""
