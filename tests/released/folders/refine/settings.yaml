experiment: refine
absorber: O
start: shipped
seed: 0
as_is: false
model: {}
loop:
  budget: 0
feff:
  template: null
  edge: null
  command: null
  time_limit: 1800.0
  scratch: null
resources:
  scheduler: local
  workers: null
  nodes: 1
  gpus: 0
  partition: null
  account: null
  walltime: 01:00:00
  options: ''
  setup: ''
  address: null
  training: null
  shared_folder: null
refine:
  chains: 2
  steps: 2
  final_steps: 10
  hottest: 10.0
  fixed: []
  rigid: []
  only: null
  distances: []
  bond_sigma: 0.1
  keep_symmetry: true
  structure: ../start.xyz
  targets:
  - spectrum: ../scan.dat
    absorber: O
    column: null
    window: null
    reference: null
  energy: null
  temperature: 300.0
