"""The model for any element, which needs no label: `curves` computes what FEFF would, and `model` adds σ and labels."""
