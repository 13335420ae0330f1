"""The fit of a structure to a scan, with no FEFF and no folders."""
