# The resolved config of the run in this folder. gnnpipe run rewrites it.
version: 1
input: /STORED/event000000000-hits.csv.gz
output: .
formats:
- csv
device: auto
threads: 1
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
  volumes:
  - 7
  - 8
  - 9
  augment: auto
  overlay: 2
  start_from: null
stages:
- type: layer_graph
  name: prompt_graph
  dump: false
  windows: /CHECKOUT/configs/trackml-pixels/prompt.npz
  hits: all
  shapes: true
  gate: true
  train:
    min_pt: 0.14
    max_production_radius: 2.0
    gate_efficiency: 0.993
    coverage: 0.999
    shape_coverage: 0.998
    pair_efficiency: 0.998
- type: edge_classifier
  name: prompt_filter
  dump: false
  undirected: false
  chunks: 1
  hide_unused_nodes: false
  all_threads: false
  output: logits
  model: /CHECKOUT/configs/trackml-pixels/prompt_filter.safetensors
  precision: float32
  train:
    min_pt: 0.14
    max_production_radius: 2.0
    gate_efficiency: 0.993
    width: 16
    rounds: 2
    max_triplets: 8
    epochs: 40
    max_steps: 800
    batch_edges: 20000
    learning_rate: 0.01
- type: sigmoid
  dump: false
- type: score_cut
  name: prompt_filter_cut
  dump: false
  cut: 0.213
  scores: probabilities
  train:
    efficiency: 0.996
- type: edge_classifier
  name: prompt_gnn
  dump: false
  undirected: false
  chunks: 1
  hide_unused_nodes: false
  all_threads: false
  output: logits
  model: /CHECKOUT/configs/trackml-pixels/prompt_gnn.safetensors
  precision: float32
  train:
    min_pt: 0.0
    max_production_radius: 300.0
    gate_efficiency: 0.998
    width: 32
    rounds: 4
    max_triplets: 8
    epochs: 40
    max_steps: 1200
    batch_edges: 10000
    learning_rate: 0.01
- type: sigmoid
  dump: false
- type: score_cut
  name: prompt_cut
  dump: false
  cut: 0.1
  scores: probabilities
  train:
    efficiency: null
- type: best_first
  name: prompt_tracks
  dump: false
  min_hits: 4
  overlap: 0.15
- type: layer_graph
  name: rest_graph
  dump: false
  windows: /CHECKOUT/configs/trackml-pixels/rest.npz
  hits: unused
  shapes: true
  gate: true
  train:
    min_pt: 0.2
    max_production_radius: 300.0
    gate_efficiency: 0.96
    coverage: 0.98
    shape_coverage: 0.98
    pair_efficiency: 0.98
- type: edge_classifier
  name: rest_filter
  dump: false
  undirected: false
  chunks: 1
  hide_unused_nodes: false
  all_threads: false
  output: logits
  model: /CHECKOUT/configs/trackml-pixels/rest_filter.safetensors
  precision: float32
  train:
    min_pt: 0.0
    max_production_radius: 300.0
    gate_efficiency: 0.97
    width: 16
    rounds: 2
    max_triplets: 8
    epochs: 40
    max_steps: 800
    batch_edges: 20000
    learning_rate: 0.01
- type: sigmoid
  dump: false
- type: score_cut
  name: rest_filter_cut
  dump: false
  cut: 0.0309
  scores: probabilities
  train:
    efficiency: 0.92
- type: edge_classifier
  name: rest_gnn
  dump: false
  undirected: false
  chunks: 1
  hide_unused_nodes: false
  all_threads: false
  output: logits
  model: /CHECKOUT/configs/trackml-pixels/rest_gnn.safetensors
  precision: float32
  train:
    min_pt: 0.0
    max_production_radius: 300.0
    gate_efficiency: 0.99
    width: 32
    rounds: 4
    max_triplets: 8
    epochs: 40
    max_steps: 1200
    batch_edges: 10000
    learning_rate: 0.01
- type: sigmoid
  dump: false
- type: score_cut
  name: rest_cut
  dump: false
  cut: 0.3
  scores: probabilities
  train:
    efficiency: null
- type: best_first
  name: rest_tracks
  dump: false
  min_hits: 3
  overlap: 0.15
- type: refine_tracks
  name: refine
  dump: false
  model: /CHECKOUT/configs/trackml-pixels/refine.npz
  field: 2.0
  train:
    steps: 3000
  rounds: 3
  min_hits: 3
  min_quality: 0.3
- type: fit_tracks
  name: fit
  dump: false
  model: /CHECKOUT/configs/trackml-pixels/fit.npz
  field: 2.0
  train:
    steps: 3000
