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
- type: layer_graph
  name: graph
  dump: false
  windows: /STORED/layers/windows.npz
  hits: all
  shapes: true
  gate: true
  train:
    min_pt: 0.0
    max_production_radius: 2.0
    gate_efficiency: 0.98
    coverage: 0.999
    shape_coverage: 0.998
    pair_efficiency: 0.998
- type: edge_classifier
  name: gnn
  dump: false
  undirected: false
  chunks: 1
  hide_unused_nodes: false
  all_threads: false
  output: logits
  model: gnn.pt
  precision: float32
- type: sigmoid
  dump: false
- type: score_cut
  name: cut
  dump: false
  cut: 0.5
  scores: probabilities
- type: best_first
  name: tracks
  dump: false
  min_hits: 3
  overlap: 0.15
- type: refine_tracks
  dump: false
  model: /STORED/layers/refine.npz
  field: 2.0
  train:
    steps: 3000
  rounds: 3
  min_hits: 3
  min_quality: 0.3
- type: fit_tracks
  dump: false
  model: /STORED/layers/fit.npz
  field: 2.0
  train:
    steps: 3000
