import pytest

from gnnpipe.errors import collect_notes
from gnnpipe.pipeline.step import apply_stage
from tests.support.barrel import classifier_model, constant_model, windows_model


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    windows_model().save(folder / "windows.npz")
    windows_model(first_layer=7).save(folder / "layers-7-up.npz")
    classifier_model().save(folder / "random.safetensors")
    constant_model(3).save(folder / "yes.safetensors")
    constant_model(-10).save(folder / "no.safetensors")
    return folder


@pytest.fixture
def run(context):
    """Takes a graph through stages on each back end. Gives a snapshot of the result, and the notes' counts."""

    def run(graph, *stages):
        with context, collect_notes() as notes:
            for stage in stages:
                stage.load(context)
                graph = apply_stage(stage, stage.type, graph, context)
        return graph.snapshot(context), {note.key: note.count for note in notes}

    return run
