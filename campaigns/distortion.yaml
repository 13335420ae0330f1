# The paper's section IV.3. Ten molecules are distorted at random. The model is scored on one set of distortions, learns
# from FEFF runs on others that it is unsure of, and is scored again. Run it with: alxas campaign run distortion
experiment: distortion
absorber: C          # or N or O, whose test distortions are not shipped and take a few minutes of FEFF
recipe: scattering   # or direct, ridge, or paper for the published ensemble

distortion:
  deltas: [0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.09, 0.1]  # Å that every atom is moved
  samples: 1         # test distortions per molecule and δ; the paper's size is 50, which takes 5,000 FEFF runs
  candidates: 100    # new distortions scored in each round

loop:
  threshold: 0.008   # a site with a larger mean σ goes to FEFF; the error to expect is about two thirds of σ
  budget: 48         # the most FEFF runs for learning
  batch: 16          # runs chosen in one round

model:
  paper: {members: 8, epochs: 300}  # keeps that recipe within minutes; the paper has 30 and 2000

resources:
  scheduler: local   # one FEFF worker per core; see docs/feff.md for slurm and pbs
