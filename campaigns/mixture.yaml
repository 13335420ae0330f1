# How much of each phase? In this example the scan is FEFF's spectra of GeCl4 and GeBr4, added as 0.6 to 0.4.
# `alxas refine A B... --target SCAN --absorber Ge -o DIR` runs the same, and takes this file as --config.
experiment: refine
absorber: Ge

refine:
  structure:                      # each a structure, a measured standard or PROJECT:GROUP; relative to this file
    - inputs/candidates/GeCl4.xyz
    - inputs/candidates/GeBr4.xyz
  targets:
    - spectrum: inputs/exchange/scan3.dat
  chains: 4                       # fewer and shorter than by default, which do for two bonds
  steps: 10
  final_steps: 30
  # temperature: 80               # K; by default what the header says, else room temperature
