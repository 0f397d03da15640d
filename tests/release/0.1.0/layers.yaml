stages:
- name: graph
  train: {}
  type: layer_graph
  windows: windows.npz
- model: gnn.safetensors
  name: gnn
  train:
    max_steps: 60
    rounds: 1
    width: 16
  type: edge_classifier
- type: sigmoid
- cut: 0.5
  name: cut
  type: score_cut
- name: tracks
  type: best_first
- field: 2.0
  model: refine.npz
  train: {}
  type: refine_tracks
- field: 2.0
  model: fit.npz
  train: {}
  type: fit_tracks
train:
  augment: false
