# LHCb's vertex detector, as `gnnpipe train auto` chooses it. See docs/model-card.md.
train: {held_out: 0.15, augment: false}
stages:
  # Most tracks, in narrow windows.
  - type: layer_graph
    name: tight_graph
    windows: velo/tight_windows.npz
    train: {trajectory: chord, max_production_radius: 1000000,
            coverage: 1, pair_efficiency: 0.975, gate_efficiency: 0.992}
  - type: edge_classifier
    name: tight_gnn
    model: velo/tight_gnn.safetensors
    train: {trajectory: chord, max_production_radius: 1000000, gate_efficiency: 0.9999,
            width: 16, rounds: 3, max_triplets: 8, max_steps: 3000, batch_edges: 6000}
  - {type: sigmoid}
  - {type: score_cut, name: tight_cut, cut: 0.85, train: {max_ghosts: 0.007}}
  - {type: best_first, name: tight_tracks, min_hits: 3, overlap: 0, share_cut: 0.8}

  # Soft and displaced tracks, among the hits that are left.
  - type: layer_graph
    name: loose_graph
    windows: velo/loose_windows.npz
    hits: unused
    train: {trajectory: chord, max_production_radius: 1000000,
            coverage: 1, pair_efficiency: 0.96, gate_efficiency: 0.995}
  - type: edge_classifier
    name: loose_gnn
    model: velo/loose_gnn.safetensors
    train: {trajectory: chord, max_production_radius: 1000000, gate_efficiency: 0.9999,
            width: 16, rounds: 4, max_triplets: 6, max_steps: 1800, batch_edges: 6000}
  - {type: sigmoid}
  - {type: score_cut, name: loose_cut, cut: 0.85, train: {max_ghosts: 0.0085}}
  - {type: best_first, name: loose_tracks, min_hits: 3, overlap: 0, share_cut: 0.8}

  - {type: fit_planar, name: fit, model: velo/fit.npz, train: {}}
