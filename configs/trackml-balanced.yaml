# The whole TrackML detector, in three lean passes. docs/model-card.md says how the models were made.
train: {held_out: 0.1, drop_shapes: 0.2}
stages:
  # From the beam line, above 0.4 GeV.
  - type: layer_graph
    name: hard_graph
    windows: trackml-balanced/hard.npz
    continuations: 8
    max_odds: 10
    train: {min_pt: 0.4, gate_efficiency: 0.996, coverage: 0.9985, pair_efficiency: 0.993}
  - type: edge_classifier
    name: hard_gnn
    model: trackml-balanced/hard.safetensors
    train: {width: 16, rounds: 3, max_triplets: 4, max_steps: 3000, batch_edges: 7000, sectors: bands,
            learning_rate: 0.025, min_pt: 0.4, gate_efficiency: 0.998}
  - {type: sigmoid}
  - {type: score_cut, name: hard_cut, cut: 0.2, train: {}}
  - {type: best_first, name: hard_tracks, min_hits: 7}

  # From the beam line, above 0.14 GeV.
  - type: layer_graph
    name: soft_graph
    windows: trackml-balanced/soft.npz
    hits: unused
    continuations: 3
    max_odds: 5
    max_rarity: 150
    max_doublets: 150
    train: {min_pt: 0.14, gate_efficiency: 0.98, coverage: 0.995, pair_efficiency: 0.985}
  - type: edge_classifier
    name: soft_gnn
    model: trackml-balanced/soft.safetensors
    train: {width: 16, rounds: 3, max_triplets: 4, max_steps: 1500, batch_edges: 7000, sectors: bands,
            learning_rate: 0.025, min_pt: 0.14, gate_efficiency: 0.99}
  - {type: sigmoid}
  - {type: score_cut, name: soft_cut, cut: 0.2, train: {}}
  - {type: best_first, name: soft_tracks, min_hits: 6}

  # Displaced and short tracks.
  - type: layer_graph
    name: rest_graph
    windows: trackml-balanced/rest.npz
    hits: unused
    continuations: 3
    max_odds: 20
    max_doublets: 120
    train: {min_pt: 0.3, max_production_radius: 100, gate_efficiency: 0.96, coverage: 0.97, shape_coverage: 0.98,
            pair_efficiency: 0.92}
  - type: edge_classifier
    name: rest_gnn
    model: trackml-balanced/rest.safetensors
    train: {width: 16, rounds: 3, max_triplets: 4, max_steps: 1200, batch_edges: 7000, sectors: bands,
            learning_rate: 0.025, max_production_radius: 120, gate_efficiency: 0.97}
  - {type: sigmoid}
  - {type: score_cut, name: rest_cut, cut: 0.6}
  - {type: best_first, name: rest_tracks, min_hits: 3}

  - {type: refine_tracks, name: refine, model: trackml/refine.npz, field: 2.0, rounds: 2, train: {}}
  - {type: fit_tracks, name: fit, model: trackml/fit.npz, field: 2.0, train: {}}
