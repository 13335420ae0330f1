# The paper's section IV.2: train on small molecules, and test on the site-averaged spectra of larger ones. It draws on
# the shipped labels, so it makes no FEFF runs. Run it with: alxas campaign run generalization
experiment: generalization
absorber: C          # or N or O
recipe: scattering   # or direct, ridge or paper

generalization:
  train_sizes: [5, 6, 7, 8]  # the most heavy atoms in a training molecule
  test_size: 9               # heavy atoms in a test molecule
  qm9_molecules: 0           # label so many more molecules first (needs the qm9 extra); the paper's size is 130000

model:
  paper: {members: 8, epochs: 600}  # keeps that recipe within minutes; the paper has 30 and 2000
