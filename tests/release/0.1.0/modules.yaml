stages:
- model: map.npz
  train:
    rotations: 0
  type: module_map
- model: gnn.safetensors
  train:
    max_steps: 60
    rounds: 1
    width: 16
  type: interaction_network
- type: sigmoid
- cut: 0.5
  name: cut
  type: score_cut
- type: connected_components
train:
  augment: false
