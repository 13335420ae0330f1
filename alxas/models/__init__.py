"""Models that predict a spectrum with an error bar, and their files."""
