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
- type: metric_learning
  dump: false
  model: embedding.safetensors
  radius: 1.197
  neighbours: 500
  direction: lower_first
  hits: all
  train:
    min_pt: 0.0
    max_production_radius: 2.0
    dimensions: 8
    width: 16
    layers: 3
    efficiency: 0.99
    epochs: 100
    max_steps: 150
    batch_edges: 512
    learning_rate: 0.01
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
- type: walkthrough
  dump: false
  min_hits: 3
  cut: 0.01
  follow: 0.1
  branch: 0.6
