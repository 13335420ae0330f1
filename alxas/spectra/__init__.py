"""Measured spectra: their readers, edges, normalisation and merging; grids, and the transform of χ(k)."""
