# `trackml` with its models, and a fourth pass for tracks that start far from the beam. See docs/model-card.md.
stages:
  # From the beam line, above 0.4 GeV.
  - type: layer_graph
    name: hard_graph
    windows: trackml/hard.npz
  - type: edge_classifier
    name: hard_filter
    model: trackml/hard_filter.safetensors
  - {type: sigmoid}
  - {type: score_cut, name: hard_filter_cut, cut: 0.128}
  - type: edge_classifier
    name: hard_gnn
    model: trackml/hard_gnn.safetensors
    sure: 0.8
  - {type: sigmoid}
  - {type: score_cut, name: hard_cut, cut: 0.1}
  - {type: best_first, name: hard_tracks, min_hits: 7}

  # From the beam line, above 0.14 GeV.
  - type: layer_graph
    name: soft_graph
    windows: trackml/soft.npz
    hits: unused
  - type: edge_classifier
    name: soft_filter
    model: trackml/soft_filter.safetensors
  - {type: sigmoid}
  - {type: score_cut, name: soft_filter_cut, cut: 0.0165}
  - type: edge_classifier
    name: soft_gnn
    model: trackml/soft_gnn.safetensors
    sure: 0.8
  - {type: sigmoid}
  - {type: score_cut, name: soft_cut, cut: 0.3}
  - {type: best_first, name: soft_tracks, min_hits: 6}

  # Displaced and short tracks.
  - type: layer_graph
    name: rest_graph
    windows: trackml/rest.npz
    hits: unused
  - type: edge_classifier
    name: rest_filter
    model: trackml/rest_filter.safetensors
  - {type: sigmoid}
  - {type: score_cut, name: rest_filter_cut, cut: 0.0137}
  - type: edge_classifier
    name: rest_gnn
    model: trackml/rest_gnn.safetensors
  - {type: sigmoid}
  - {type: score_cut, name: rest_cut, cut: 0.5}
  - {type: best_first, name: rest_tracks, min_hits: 3}

  - {type: refine_tracks, name: refine, model: trackml/refine.npz, field: 2.0}

  # Above 0.8 GeV, from anywhere within 450 mm of the beam line.
  - type: layer_graph
    name: displaced_graph
    windows: trackml-displaced/windows.npz
    hits: unused
    train: {trajectory: chord, min_pt: 0.8, max_production_radius: 450, coverage: 0.999, pair_efficiency: 0.98,
            gate_efficiency: 0.985}
  - type: edge_classifier
    name: displaced_gnn
    model: trackml-displaced/gnn.safetensors
    train: {trajectory: chord, width: 32, rounds: 3, max_steps: 900, batch_edges: 8000, min_pt: 0.8,
            max_production_radius: 450, gate_efficiency: 0.995}
  - {type: sigmoid}
  - {type: score_cut, name: displaced_cut, cut: 0.3}
  - {type: best_first, name: displaced_tracks, min_hits: 4}

  - {type: fit_tracks, name: fit, model: trackml/fit.npz, field: 2.0}
