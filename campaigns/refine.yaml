# The geometry that explains a spectrum. In this example the target is FEFF's spectrum of
# N-methylformamide, shifted, broadened and given noise; the start has every atom 0.05 Å off.
# `alxas refine START --target SPECTRUM --absorber O -o DIR` runs the same, and takes this file as --config.
experiment: refine
absorber: O

refine:
  structure: inputs/start.xyz     # relative to this file
  targets:                        # one entry per edge; all are fitted at once
    - spectrum: inputs/target.csv
      # absorber: N               # by default the one above
      # column: ln(I0/It)         # by default the header decides
      # window: [525, 570]        # eV; by default all that theory can fit
      # reference: {spectrum: ground.dat, fraction: 0.3}  # fit the difference from a known state

  bond_sigma: 0.1                 # Å that the start's bonds may be off; the bonding itself is kept
  # use: xanes                    # or exafs; by default both, as far as the scan runs
  # temperature: 80               # K; by default what the scan's header says, else 295
  # fixed: [0, 1]                 # atoms count from 0
  # rigid: [[4, 5, 6, 7]]
  # distances: [{atoms: [2, 3], between: [1.1, 1.3]}]
  # only: {bonds: [[2, 3]], angles: [[1, 2, 3]], torsions: [[1, 2]]}
  # energy: xtb                   # add a Boltzmann prior (needs the xtb extra)

  chains: 12
  steps: 50                       # per chain and round
  final_steps: 200                # for the error bars

# loop: {budget: 24, threshold: 0.006}  # the default budget is 24 FEFF runs per absorbing site
