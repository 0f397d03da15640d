import numpy as np
import pytest

from gnnpipe.errors import collect_notes
from gnnpipe.pipeline.driver import load_models
from gnnpipe.pipeline.step import apply_stage
from gnnpipe.stages import EdgeClassifier
from gnnpipe.tensor import ExecutionContext


@pytest.fixture
def cpu():
    return ExecutionContext("cpu", 1)


@pytest.fixture
def classify(cpu):
    """Gives the [E] scores of an edge_classifier with these keys. Its notes' keys are left in `classify.notes`."""

    def classify(graph, model, context=cpu, **keys):
        [stage] = load_models([EdgeClassifier(model=model, **keys)], context)
        with context, collect_notes() as notes:
            result = apply_stage(stage, "stage 0", graph, context).snapshot(context)
        classify.notes = [note.key for note in notes]
        assert (result.scores.shape, result.scores.dtype) == ((graph.num_edges, 1), np.float32)
        assert result.score_kind == keys.get("output", "logits")
        return result.scores[:, 0]

    return classify
