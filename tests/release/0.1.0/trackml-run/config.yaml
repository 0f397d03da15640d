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
stages:
- type: layer_graph
  name: hard_graph
  dump: false
  windows: /CHECKOUT/configs/trackml/hard.npz
  hits: all
  shapes: true
  gate: true
  train:
    min_pt: 0.4
    max_production_radius: 2.0
    gate_efficiency: 0.996
    coverage: 0.999
    shape_coverage: 0.998
    pair_efficiency: 0.998
- type: edge_classifier
  name: hard_filter
  dump: false
  undirected: false
  chunks: 1
  hide_unused_nodes: false
  all_threads: false
  output: logits
  model: /CHECKOUT/configs/trackml/hard_filter.safetensors
  precision: float32
  train:
    min_pt: 0.4
    max_production_radius: 2.0
    gate_efficiency: 0.996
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
  name: hard_filter_cut
  dump: false
  cut: 0.128
  scores: probabilities
  train:
    efficiency: 0.995
- type: edge_classifier
  name: hard_gnn
  dump: false
  undirected: false
  chunks: 1
  hide_unused_nodes: false
  all_threads: false
  output: logits
  model: /CHECKOUT/configs/trackml/hard_gnn.safetensors
  precision: float32
  train:
    min_pt: 0.0
    max_production_radius: 300.0
    gate_efficiency: 0.998
    width: 32
    rounds: 3
    max_triplets: 8
    epochs: 40
    max_steps: 1200
    batch_edges: 10000
    learning_rate: 0.01
- type: sigmoid
  dump: false
- type: score_cut
  name: hard_cut
  dump: false
  cut: 0.1
  scores: probabilities
  train:
    efficiency: null
- type: best_first
  name: hard_tracks
  dump: false
  min_hits: 7
  overlap: 0.15
- type: layer_graph
  name: soft_graph
  dump: false
  windows: /CHECKOUT/configs/trackml/soft.npz
  hits: unused
  shapes: true
  gate: true
  train:
    min_pt: 0.14
    max_production_radius: 2.0
    gate_efficiency: 0.98
    coverage: 0.998
    shape_coverage: 0.998
    pair_efficiency: 0.993
- type: edge_classifier
  name: soft_filter
  dump: false
  undirected: false
  chunks: 1
  hide_unused_nodes: false
  all_threads: false
  output: logits
  model: /CHECKOUT/configs/trackml/soft_filter.safetensors
  precision: float32
  train:
    min_pt: 0.14
    max_production_radius: 2.0
    gate_efficiency: 0.99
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
  name: soft_filter_cut
  dump: false
  cut: 0.0165
  scores: probabilities
  train:
    efficiency: 0.99
- type: edge_classifier
  name: soft_gnn
  dump: false
  undirected: false
  chunks: 1
  hide_unused_nodes: false
  all_threads: false
  output: logits
  model: /CHECKOUT/configs/trackml/soft_gnn.safetensors
  precision: float32
  train:
    min_pt: 0.0
    max_production_radius: 300.0
    gate_efficiency: 0.995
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
  name: soft_cut
  dump: false
  cut: 0.3
  scores: probabilities
  train:
    efficiency: null
- type: best_first
  name: soft_tracks
  dump: false
  min_hits: 6
  overlap: 0.15
- type: layer_graph
  name: rest_graph
  dump: false
  windows: /CHECKOUT/configs/trackml/rest.npz
  hits: unused
  shapes: true
  gate: true
  train:
    min_pt: 0.2
    max_production_radius: 120.0
    gate_efficiency: 0.97
    coverage: 0.982
    shape_coverage: 0.98
    pair_efficiency: 0.95
- type: edge_classifier
  name: rest_filter
  dump: false
  undirected: false
  chunks: 1
  hide_unused_nodes: false
  all_threads: false
  output: logits
  model: /CHECKOUT/configs/trackml/rest_filter.safetensors
  precision: float32
  train:
    min_pt: 0.0
    max_production_radius: 120.0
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
  cut: 0.0137
  scores: probabilities
  train:
    efficiency: 0.88
- type: edge_classifier
  name: rest_gnn
  dump: false
  undirected: false
  chunks: 1
  hide_unused_nodes: false
  all_threads: false
  output: logits
  model: /CHECKOUT/configs/trackml/rest_gnn.safetensors
  precision: float32
  train:
    min_pt: 0.0
    max_production_radius: 400.0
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
  cut: 0.5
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
  model: /CHECKOUT/configs/trackml/refine.npz
  field: 2.0
  train:
    steps: 3000
  rounds: 3
  min_hits: 3
  min_quality: 0.3
- type: fit_tracks
  name: fit
  dump: false
  model: /CHECKOUT/configs/trackml/fit.npz
  field: 2.0
  train:
    steps: 3000
