# Which structure is this scan of? In this example it is FEFF's spectrum of GeCl4, with a background and noise.
# `alxas identify CANDIDATES... --target SCAN --absorber Ge -o DIR` runs the same, and takes this file as --config.
experiment: identify
absorber: Ge

identify:
  structures: inputs/candidates   # a file, a folder or a list of them; relative to this file
  spectrum: inputs/unknown.dat
  # column: ln(I0/It)             # by default the header decides
  # temperature: 80               # K; by default what the header says, else room temperature
  # use: exafs                    # or xanes; by default both
