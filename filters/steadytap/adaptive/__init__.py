"""The adaptive filter: its memory and settings in Python, and its sample loop in `kernels`."""
