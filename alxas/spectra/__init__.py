"""Spectra, grids, broadening, normalisation and readers of measured files."""
