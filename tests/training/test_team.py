"""Two processes on a CPU."""

import re
import subprocess
import sys
from pathlib import Path

import pandas
import safetensors.torch
import torch

from tests.training.test_own_modules import classifier, train, write_config

ROOT = Path(__file__).parents[2]
# It saves the gradients of every step, and kills the process named by VICTIM in the sixth.
OPTIMISER = """
import os, signal, torch
from gnnpipe.training.networks import descent

class Recording(torch.optim.SGD):
    steps = 0

    def step(self):
        self.steps += 1
        gradients = [each.grad for each in self.param_groups[0]["params"]]
        torch.save(gradients, f"gradients-{os.environ.get('RANK', 'first')}-{self.steps}")
        if "VICTIM" in os.environ:
            descent.CHECKPOINT_SECONDS = 0
            if self.steps == 6 and os.environ.get("RANK", "first") == os.environ["VICTIM"]:
                os.kill(os.getpid(), signal.SIGKILL)
        super().step()
"""


def test_two_processes_have_the_gradients_of_one_and_resume_after_a_kill(small, here, monkeypatch):
    (here / "recording.py").write_text(OPTIMISER)
    write_config(small, classifier("Net", max_steps=8, batch_edges=300, optimizer="recording:Recording"))
    train("--set", "train.batches_per_step=2")
    alone = [torch.load(f"gradients-first-{step}") for step in range(1, 6)]
    (here / "out").rename(here / "alone")

    with monkeypatch.context() as patch:
        patch.setenv("VICTIM", "1")
        patch.setenv("PYTHONPATH", str(ROOT), prepend=":")
        command = [sys.executable, "-m", "gnnpipe.cli", "train", "config.yaml", "--output=out", "--workers=2"]
        killed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (killed.returncode, "another process of this training has stopped" in killed.stderr) == (1, True)
    for rank in ("first", "1"):
        together = [torch.load(f"gradients-{rank}-{step}") for step in range(1, 6)]
        torch.testing.assert_close(together, alone, rtol=1e-4, atol=1e-7)
    assert alone[0][0] is None  # The parameter that the module never uses.
    assert all(gradient.any() for gradient in alone[0][1:])

    assert re.search("resuming at step [56] of 8", train())
    weights = [safetensors.torch.load_file(f"{folder}/edge_classifier.safetensors") for folder in ("out", "alone")]
    torch.testing.assert_close(*weights)
    pandas.testing.assert_frame_equal(
        pandas.read_csv("out/history.csv"), pandas.read_csv("alone/history.csv"), rtol=1e-4
    )
