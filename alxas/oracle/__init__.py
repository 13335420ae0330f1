"""FEFF input, runs and output, and their dispatch on Parsl."""
