# A spectrum for each of your structures, with FEFF only where the model is unsure.
# Run it on your own with: alxas campaign run screening --set screening.structures=pool.xyz --set absorber=N
experiment: screening
absorber: O
# recipe: scattering  # the default where it applies; direct is hundreds of times faster, for very large pools
start: shipped        # begin from the shipped labels where they apply; or `nothing`, or your own dataset

screening:
  structures: inputs/pool.extxyz  # a file, a folder, or a list of them; relative to this file

loop:
  threshold: 0.015    # the tolerance: no site is left with a larger mean σ, unless the budget runs out
  budget: 60          # the most FEFF runs; raise it and run again to go on
  batch: 12
  audit: 0.1          # the share of each batch spent on checking sites that the model was trusted on

# feff:
#   template: complex # molecule, complex, crystal or your own file; by default what suits the first structure
#   edge: L3
#   command: /opt/feff9/bin/feff
