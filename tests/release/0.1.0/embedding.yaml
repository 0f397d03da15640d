stages:
- model: embedding.safetensors
  train:
    max_steps: 150
    width: 16
  type: metric_learning
- model: gnn.safetensors
  train:
    max_steps: 60
    rounds: 1
    width: 16
  type: interaction_network
- type: sigmoid
- type: walkthrough
train:
  augment: false
