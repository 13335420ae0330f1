# The paper's section IV.1: train on a random 90% of the molecules and test on the rest. It draws on the shipped labels,
# so it makes no FEFF runs. Run it with: alxas campaign run random
experiment: random
absorber: C          # or N or O
recipe: scattering   # or direct, ridge or paper

random:
  test_share: 0.1
  proportions: [0.1, 0.3, 0.6]  # train again on these shares of the training set
  qm9_molecules: 0   # label so many more molecules first (needs the qm9 extra); the paper's size is 130000
  # dataset: my_labels.sqlite   # your own labels, in place of the shipped ones

model:
  paper: {members: 8, epochs: 400}  # keeps that recipe within minutes; the paper has 30 and 2000
