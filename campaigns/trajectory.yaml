# The thermally averaged spectrum of a molecular dynamics trajectory.
# Run it on your own with: alxas campaign run trajectory --set trajectory.structures=md.xyz --set absorber=C
experiment: trajectory
absorber: N
start: shipped        # begin from the shipped labels where they apply; or `nothing`, or your own dataset

trajectory:
  structures: inputs/trajectory.extxyz.gz  # 2,000 frames of thiazole at 300 K, by GFN2-xTB; relative to this file
  candidates: 200     # sites drawn from the trajectory and scored in each round
  # spectrum: scan.xdi  # a measured scan, to lay the average μ(E) and χ(k) over

loop:
  threshold: 0.015    # for single frames; their errors partly cancel, so the average is better
  budget: 32          # the most FEFF runs
  batch: 12
  audit: 0.2          # these checks also measure how far the frames err together, which sets the error bar
