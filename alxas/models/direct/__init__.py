"""The direct ensemble: from the geometry straight to the spectrum, for any element, edge and code."""
