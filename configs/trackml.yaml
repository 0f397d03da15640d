# The whole TrackML detector, in three passes. docs/model-card.md says how the models were made.
stages:
  # From the beam line, above 0.4 GeV.
  - type: layer_graph
    name: hard_graph
    windows: trackml/hard.npz
    train: {min_pt: 0.4, gate_efficiency: 0.996}
  - type: edge_classifier
    name: hard_filter
    model: trackml/hard_filter.safetensors
    train: {width: 16, rounds: 2, max_steps: 800, min_pt: 0.4, gate_efficiency: 0.996}
  - {type: sigmoid}
  - {type: score_cut, name: hard_filter_cut, cut: 0.128, train: {efficiency: 0.995}}
  - type: edge_classifier
    name: hard_gnn
    model: trackml/hard_gnn.safetensors
    sure: 0.8
    train: {width: 32, rounds: 3, max_steps: 1200, batch_edges: 10000, gate_efficiency: 0.998, max_production_radius: 300}
  - {type: sigmoid}
  - {type: score_cut, name: hard_cut, cut: 0.1, train: {}}
  - {type: best_first, name: hard_tracks, min_hits: 7}

  # From the beam line, above 0.14 GeV.
  - type: layer_graph
    name: soft_graph
    windows: trackml/soft.npz
    hits: unused
    train: {min_pt: 0.14, gate_efficiency: 0.98, coverage: 0.998, pair_efficiency: 0.993}
  - type: edge_classifier
    name: soft_filter
    model: trackml/soft_filter.safetensors
    train: {width: 16, rounds: 2, max_steps: 800, min_pt: 0.14, gate_efficiency: 0.99}
  - {type: sigmoid}
  - {type: score_cut, name: soft_filter_cut, cut: 0.0165, train: {efficiency: 0.99}}
  - type: edge_classifier
    name: soft_gnn
    model: trackml/soft_gnn.safetensors
    sure: 0.8
    train: {width: 32, rounds: 4, max_steps: 1200, batch_edges: 10000, gate_efficiency: 0.995, max_production_radius: 300}
  - {type: sigmoid}
  - {type: score_cut, name: soft_cut, cut: 0.3, train: {}}
  - {type: best_first, name: soft_tracks, min_hits: 6}

  # Displaced and short tracks.
  - type: layer_graph
    name: rest_graph
    windows: trackml/rest.npz
    hits: unused
    train: {min_pt: 0.2, max_production_radius: 120, gate_efficiency: 0.97, coverage: 0.982, shape_coverage: 0.98,
            pair_efficiency: 0.95}
  - type: edge_classifier
    name: rest_filter
    model: trackml/rest_filter.safetensors
    train: {width: 16, rounds: 2, max_steps: 800, max_production_radius: 120, gate_efficiency: 0.97}
  - {type: sigmoid}
  - {type: score_cut, name: rest_filter_cut, cut: 0.0137, train: {efficiency: 0.88}}
  - type: edge_classifier
    name: rest_gnn
    model: trackml/rest_gnn.safetensors
    train: {width: 32, rounds: 4, max_steps: 1200, batch_edges: 10000, max_production_radius: 400, gate_efficiency: 0.99}
  - {type: sigmoid}
  - {type: score_cut, name: rest_cut, cut: 0.5, train: {}}
  - {type: best_first, name: rest_tracks, min_hits: 3}

  - {type: refine_tracks, name: refine, model: trackml/refine.npz, field: 2.0, train: {}}
  - {type: fit_tracks, name: fit, model: trackml/fit.npz, field: 2.0, train: {}}
