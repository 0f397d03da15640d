# A recipe without weights: gnnpipe train metric-learning --input EVENTS --output DIR
# Exa.TrkX's chain: an embedding, a filter, an interaction network and the walkthrough. It needs only x, y and z.
train: {augment: true}
stages:
  - type: metric_learning
    name: graph
    model: metric-learning/embedding.safetensors
    neighbours: 200
    direction: outward
    train: {min_pt: 0.9, max_production_radius: 20, efficiency: 0.99}
  - type: interaction_network
    name: filter
    model: metric-learning/filter.safetensors
    train: {rounds: 0, max_steps: 1500}
  - {type: sigmoid}
  - {type: score_cut, name: filter_cut, train: {efficiency: 0.995}}
  - type: interaction_network
    name: gnn
    model: metric-learning/gnn.safetensors
    train: {rounds: 4, max_steps: 1500}
  - {type: sigmoid}
  - {type: walkthrough, name: tracks}
