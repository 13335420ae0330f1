# What changed from scan to scan? In this example GeCl4 turns into GeBr4, by a fifth in each of six made-up scans.
# `alxas refine START... --target FOLDER --absorber Ge -o DIR` runs the same, and takes this file as --config.
experiment: series
absorber: Ge

series:
  structure:                      # one structure, or a mixture's components; relative to this file
    - inputs/candidates/GeCl4.xyz
    - inputs/candidates/GeBr4.xyz
  spectra: inputs/exchange        # a folder, a list of files in order, or an Athena project such as inputs/exchange.prj
  # merge: 3                      # align and merge so many scans in a row
  # column: ln(I0/It)             # by default each header decides
