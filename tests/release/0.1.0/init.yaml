# yaml-language-server: $schema=file:///CHECKOUT/gnnpipe/config/config.schema.json
#
# `gnnpipe check FILE` checks this config, and `gnnpipe run FILE` runs it. Paths are relative to this file.
# A key that is commented out shows its default. `gnnpipe stages` lists every stage and key.

## The version of the config format.
# version: 1

## A folder of events, one event's file, a glob (in quotes), or dumps. Its format is detected.
input: /CHECKOUT/data/demo

## Only the input's events of these numbers, such as 0-7,12.
# events: null

## The columns and units of an input that is a flat table.
# table: null

## The modules' geometry, which cluster shapes need. By default, a detectors.csv[.gz] beside or above the events.
# detector: null

## Where results go. By default, out/ in the working directory.
output: out

## What to write besides the CSV tracks: any of parquet, root, prototracks, graph, submission and pyg.
# formats: [csv]

## cpu, cuda, cuda:N, or auto: a GPU if one can be used.
# device: auto

## Bounds every thread pool in each process. By default, the granted cores, shared between the workers.
# threads: null

## Events in flight at once in each process.
# streams: 1

## Worker processes on this machine, each with one of the granted GPUs. By default the command does the work.
# workers: null

## true saves the graph as it leaves every stage; a block chooses stages, arrays and events.
# dump: false

## The first stage to run, on the dumps of the one before.
# from: null

## Bounds on the size of an event.
# limits: {max_hits: 50000000, max_edges: 1000000000, max_file_bytes: 8000000000}

## The batch jobs of `gnnpipe submit` and `gnnpipe run --cluster`. A plain run ignores it.
# cluster: null

## Read by `gnnpipe train` only, like the stages' own `train` blocks.
# train: null

# The stages, in the order in which they run. Each also takes `name`, and `dump: true`.
stages:

  ## Replaces the edges by all pairs of hits inside learned windows that fit their shapes and have a triplet.
  - type: layer_graph
    name: graph
    ## The .npz file that `gnnpipe train` wrote: the layers, a window for each pair of them, and the triplet gate.
    windows: /CHECKOUT/configs/trackml-fast/windows.npz
    ## `unused` takes only the hits that have no track yet, and so begins a further pass.
    # hits: all
    ## Drop the edges whose direction does not fit their clusters' shapes, where the event has those.
    # shapes: true
    ## Drop the edges that no other edge continues with a small kink.
    # gate: true
    ## How `gnnpipe train` fits the windows and the gate.
    train: {min_pt: 0.5, gate_efficiency: 0.996, coverage: 0.998, pair_efficiency: 0.995}

  ## Sets the scores to a model's logits.
  - type: edge_classifier
    name: gnn
    ## The `.safetensors` file that `gnnpipe train` wrote; a TorchScript, torch.export or ONNX file; or a torch module, as
    ## `package.module:Class` or an entry point. All but the first are code: use only those that you trust.
    model: /CHECKOUT/configs/trackml-fast/gnn.safetensors
    ## The model's node features, in order: hit columns, `eta`, `theta`, `distance`, `cos_phi`, `sin_phi`, the cluster
    ## features `cell_count` to `gphi`, or positions among the graph's own features. By default, the graph's own: r, phi
    ## and z for an event.
    # features: null
    ## What each feature is divided by: a list such as `[1000, pi, 1000]`, or by name. By default, 1.
    # scales: null
    ## The model's third input: `acts` for ACTS's six, `graph` for the graph's own, true for the graph's own if it has any
    ## and else ACTS's, false for none. By default, true if the model must have three inputs.
    # edge_features: null
    ## Show the model every edge in both directions, and keep the scores of the graph's own direction.
    # undirected: false
    ## Split the edges into so many parts, each with all nodes. It saves memory, but is wrong for message passing.
    # chunks: 1
    ## Show the model only the nodes that have an edge. The graph keeps all its nodes and their numbers.
    # hide_unused_nodes: false
    ## Let the model use all of the run's threads instead of one. Its scores' last bits, and so now and then a track, then
    ## depend on their number.
    # all_threads: false
    ## What the model gives. After `probabilities` no sigmoid follows.
    # output: logits
    ## For a torch module: its state dict, as safetensors or from `torch.save`.
    # weights: null
    ## For a torch module: its constructor's keyword arguments.
    # arguments: null
    ## For gnnpipe's own network. The narrower types move scores near a cut, and are meant for GPUs. (`float32` or
    ## `bfloat16` or `float16`)
    # precision: float32
    ## How gnnpipe's own network is run. By default, `fused` on a CPU in float32, and otherwise `torch`. `fused` needs
    ## float32, and on a GPU a width of at most 128.
    # inference: null
    ## How `gnnpipe train` learns gnnpipe's own network.
    train: {min_pt: 0.5, gate_efficiency: 0.998, width: 16, rounds: 3, max_triplets: 4, max_steps: 2500, batch_edges: 12000}

  ## Turns logits into probabilities, in place, without overflow at any logit.
  - type: sigmoid

  ## Keeps the edges whose score is at least `cut`, in order, with their scores and features.
  - type: score_cut
    name: cut
    ## Edges with a score of at least this stay.
    cut: 0.5
    ## The kind of score that `cut` is meant for.
    # scores: probabilities
    ## How `gnnpipe train` picks the cut.
    train: {}

  ## Merges edges into tracks from the best score down, refusing merges whose hits conflict on a layer.
  - type: best_first
    name: tracks
    ## The hits of a smaller cluster stay unused.
    min_hits: 3
    ## Two hits of a layer may share a track if they are on different modules, and closer together than this share of their
    ## distance from the origin.
    # overlap: 0.15

  ## Fits the tracks, moves hits to the track that they fit, and then rejects the poor tracks.
  - type: refine_tracks
    name: refine
    ## The .npz file that `gnnpipe train` wrote: the detector as the fit sees it, and the small networks.
    model: /CHECKOUT/configs/trackml-fast/refine.npz
    ## Bz at the origin, in tesla. Training replaces it if the particles' true momenta show another.
    field: 2.0
    ## How often hits are moved. With 0, tracks are only rejected.
    rounds: 1
    ## Shorter tracks are rejected.
    # min_hits: 3
    ## Tracks that are less likely than this to match a particle are rejected. Raise it for fewer fakes.
    # min_quality: 0.3
    ## How `gnnpipe train` fits the model.
    train: {}

  ## Gives each track its parameters at the perigee, and a quality. The tracks stay as they are.
  - type: fit_tracks
    name: fit
    ## The .npz file that `gnnpipe train` wrote: the detector as the fit sees it, and the small networks.
    model: /CHECKOUT/configs/trackml-fast/fit.npz
    ## Bz at the origin, in tesla. Training replaces it if the particles' true momenta show another.
    field: 2.0
    ## How `gnnpipe train` fits the model.
    train: {}
