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
  name: graph
  dump: false
  windows: /CHECKOUT/configs/trackml-fast/windows.npz
  hits: all
  shapes: true
  gate: true
  train:
    min_pt: 0.5
    max_production_radius: 2.0
    gate_efficiency: 0.996
    coverage: 0.998
    shape_coverage: 0.998
    pair_efficiency: 0.995
- type: edge_classifier
  name: gnn
  dump: false
  undirected: false
  chunks: 1
  hide_unused_nodes: false
  all_threads: false
  output: logits
  model: /CHECKOUT/configs/trackml-fast/gnn.safetensors
  precision: float32
  train:
    min_pt: 0.5
    max_production_radius: 2.0
    gate_efficiency: 0.998
    width: 16
    rounds: 3
    max_triplets: 4
    epochs: 40
    max_steps: 2500
    batch_edges: 12000
    learning_rate: 0.01
- type: sigmoid
  dump: false
- type: score_cut
  name: cut
  dump: false
  cut: 0.5
  scores: probabilities
  train:
    efficiency: null
- type: best_first
  name: tracks
  dump: false
  min_hits: 3
  overlap: 0.15
- type: refine_tracks
  name: refine
  dump: false
  model: /CHECKOUT/configs/trackml-fast/refine.npz
  field: 2.0
  train:
    steps: 3000
  rounds: 1
  min_hits: 3
  min_quality: 0.3
- type: fit_tracks
  name: fit
  dump: false
  model: /CHECKOUT/configs/trackml-fast/fit.npz
  field: 2.0
  train:
    steps: 3000
