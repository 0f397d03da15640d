# The upgrade of LHCb's vertex detector whose hits have times, as `gnnpipe train auto` chooses it. See docs/model-card.md.
train: {held_out: 0.15, augment: false}
stages:
  # Most tracks, in narrow windows.
  - type: layer_graph
    name: tight_graph
    windows: velo-timed/tight_windows.npz
    train: {trajectory: chord, time: true, max_production_radius: 1000000,
            coverage: 1, pair_efficiency: 0.975, gate_efficiency: 0.992}
  - type: edge_classifier
    name: tight_gnn
    model: velo-timed/tight_gnn.safetensors
    train: {trajectory: chord, time: true, max_production_radius: 1000000, gate_efficiency: 0.9999,
            width: 16, rounds: 3, max_triplets: 8, max_steps: 3000, batch_edges: 6000}
  - {type: sigmoid}
  - {type: score_cut, name: tight_cut, cut: 0.4, train: {max_ghosts: 0.007}}
  - {type: best_first, name: tight_tracks, min_hits: 4, overlap: 0}

  # Soft and displaced tracks, among the hits that are left.
  - type: layer_graph
    name: loose_graph
    windows: velo-timed/loose_windows.npz
    hits: unused
    train: {trajectory: chord, time: true, max_production_radius: 1000000,
            coverage: 1, pair_efficiency: 0.96, gate_efficiency: 0.995}
  - type: edge_classifier
    name: loose_gnn
    model: velo-timed/loose_gnn.safetensors
    train: {trajectory: chord, time: true, max_production_radius: 1000000, gate_efficiency: 0.9999,
            width: 16, rounds: 4, max_triplets: 6, max_steps: 1800, batch_edges: 6000}
  - {type: sigmoid}
  - {type: score_cut, name: loose_cut, cut: 0.5, train: {max_ghosts: 0.0085}}
  - {type: best_first, name: loose_tracks, min_hits: 4, overlap: 0}

  - {type: fit_planar, name: fit, model: velo-timed/fit.npz, train: {}}
