# A recipe without weights: gnnpipe train module-map --input EVENTS --output DIR
# ACTS's chain: a module map, an interaction network and connected components. It needs volume, layer and module ids.
stages:
  - type: module_map
    name: graph
    model: module-map/map.npz
    train: {min_pt: 0.9, max_production_radius: 20}
  - type: interaction_network
    name: gnn
    model: module-map/gnn.safetensors
    train: {rounds: 4, max_steps: 1200}
  - {type: sigmoid}
  - {type: score_cut, name: gnn_cut, train: {}}
  - {type: connected_components, name: tracks}
