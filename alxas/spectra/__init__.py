"""Spectra, grids, normalisation and readers of measured files."""
