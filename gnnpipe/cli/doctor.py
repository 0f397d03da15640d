"""`gnnpipe doctor`."""

import traceback

import click

from gnnpipe.cli import debugging
from gnnpipe.errors import GnnpipeError

TRACKS, HITS_A_TRACK = 300, 7


@click.command("doctor", short_help="Check this installation.")
def command() -> None:
    """Print the versions, threads and devices found, and run a short self-test on each device.

    The exit status is 1 if a self-test fails.
    """
    import numba
    import torch

    from gnnpipe.batch.machine import versions
    from gnnpipe.config.paths import shipped_configs
    from gnnpipe.tensor import ExecutionContext, resolve_device
    from gnnpipe.tensor.device import cuda_problem

    click.echo("Versions: " + ", ".join(f"{name} {version}" for name, version in versions().items()))
    click.echo("Shipped configs: " + (", ".join(shipped_configs()) or "none found"))
    with ExecutionContext("cpu") as context:
        click.echo(f"Threads: {context.threads}, on Numba's {numba.threading_layer()} layer")

    devices = ["cpu"]
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        click.echo(f"GPU cuda:{index}: {gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, sm_{gpu.major}{gpu.minor}")
        if not cuda_problem(index):
            devices.append(f"cuda:{index}")
    if problem := cuda_problem():
        click.echo(f"CUDA: {problem}")
    click.echo(f"Devices: {', '.join(devices)}; auto chooses {resolve_device('auto')}")

    failed = False
    for device in devices:
        try:
            self_test(device)
        except Exception as error:
            failed = True
            click.echo(f"Self-test on {device}: FAILED: {error}")
            if debugging():
                traceback.print_exc()
        else:
            click.echo(f"Self-test on {device}: passed")
    if failed:
        click.get_current_context().exit(1)


def self_test(device: str) -> None:
    """Take a graph whose tracks are known through the compiled stages. Raises GnnpipeError on a wrong result."""
    import numpy as np  # Not at the top, since `gnnpipe --help` imports every command's module.

    from gnnpipe.config import Config
    from gnnpipe.io.snapshot import Snapshot
    from gnnpipe.pipeline import Pipeline
    from gnnpipe.stages.select import ScoreCut, Sigmoid
    from gnnpipe.stages.track_builders import ConnectedComponents

    hits = TRACKS * HITS_A_TRACK
    rng = np.random.default_rng(0)
    node = rng.permutation(hits)
    # One chain through all hits. The cut must break it between tracks, where the logit is negative.
    chain = np.stack([node[:-1], node[1:]])
    within = np.arange(1, hits) % HITS_A_TRACK != 0
    logits = np.where(within, 0.3, -100.0).astype(np.float32)
    graph = Snapshot(
        hits={"hit_id": np.arange(hits), "feature": np.zeros(hits, np.float32)},
        feature_names=("feature",),
        edge_index=chain,
        scores=logits[:, None],
        score_kind="logits",
    )
    stages = (Sigmoid(), ScoreCut(cut=0.5), ConnectedComponents(min_hits=3))
    tracks = Pipeline(Config(stages=stages, device=device)).run(graph)
    labels = tracks.track_id[node].reshape(TRACKS, HITS_A_TRACK)
    if len(tracks) != TRACKS or (labels != labels[:, :1]).any():
        raise GnnpipeError(f"{len(tracks)} tracks were found, which are not the {TRACKS} that were put in")
