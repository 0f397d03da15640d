version: 1
formats:
- csv
device: auto
streams: 1
dump: false
limits:
  max_hits: 50000000
  max_edges: 1000000000
  max_file_bytes: 8000000000
train:
  seed: 0
  held_out: 0.15
  max_events: 64
  drop_shapes: 0.3
  volumes: null
  augment: false
  overlay: 2
  start_from: null
stages:
- type: module_map
  dump: false
  model: map.npz
  triplets: true
  scales:
  - 1000.0
  - pi
  - 1000.0
  - 1.0
  hits: all
  train:
    min_pt: 0.0
    max_production_radius: 2.0
    rotations: 0
    margin: 1.0
- type: interaction_network
  dump: false
  model: gnn.safetensors
  hide_unused_nodes: true
  train:
    width: 16
    rounds: 1
    extra_features: []
    true_edges: same_particle
    epochs: 100
    max_steps: 60
    batch_edges: 4000
    learning_rate: 0.01
- type: sigmoid
  dump: false
- type: score_cut
  name: cut
  dump: false
  cut: 0.5
  scores: probabilities
- type: connected_components
  dump: false
  min_hits: 3
