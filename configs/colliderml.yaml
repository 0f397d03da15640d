# A recipe without weights, for ColliderML's Open Data Detector and other small samples. docs/tutorial.md trains it.
# Events without pile-up are sparse, so one pass with wide windows takes prompt and displaced tracks alike.
stages:
  - type: layer_graph
    name: graph
    windows: colliderml/windows.npz
    train: {min_pt: 0.25, max_production_radius: 400, coverage: 0.99, gate_efficiency: 0.995, pair_efficiency: 0.99}
  - type: edge_classifier
    name: gnn
    model: colliderml/gnn.safetensors
    train: {width: 32, rounds: 3, max_steps: 400, batch_edges: 8000, min_pt: 0.25, max_production_radius: 400,
            gate_efficiency: 0.995}
  - {type: sigmoid}
  - {type: score_cut, name: cut, cut: 0.5, train: {}}
  - {type: best_first, name: tracks, min_hits: 3}
  - {type: refine_tracks, name: refine, model: colliderml/refine.npz, field: 3.0, min_quality: 0.1, train: {steps: 1000}}
  - {type: fit_tracks, name: fit, model: colliderml/fit.npz, field: 3.0, train: {steps: 1000}}
