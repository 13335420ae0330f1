experiment: screening
absorber: O
recipe: ridge
start: nothing
seed: 0
as_is: false
model:
  ridge:
    features: 32
loop:
  threshold: 0.015
  budget: 4
  rounds: 50
  batch: 12
  audit: 0.1
  selector: diverse
  overlap: true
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
screening:
  structures:
  - ../pool.xyz
