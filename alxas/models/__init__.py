"""Models that predict a spectrum with an error bar; their training, metrics and files."""
