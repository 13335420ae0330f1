"""A refinement as a run: FEFF, the models and the folder, around the fit of `alxas.fitting`."""
