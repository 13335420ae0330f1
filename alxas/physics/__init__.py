"""Multiple scattering in pure torch, with no labels and no learning."""
