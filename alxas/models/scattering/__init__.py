"""The scattering recipe: FEFF's smooth curves are learned, and fixed physics solves the multiple scattering.

`model` is the recipe, and `layout` what a FEFF template fixes. Two learners make the curves:
- `correction` computes them from overlapped atoms, and learns only what self-consistency changes. It serves any system,
  from one label on.
- `regression` learns the curves themselves. It is the faster, and serves large sets of light molecules.
"""
