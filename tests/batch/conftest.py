import os

import pytest

from tests.support.hazards import CHECKOUT, HazardousProject
from tests.toy import Project


@pytest.fixture(autouse=True)
def _outside_any_job(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture
def hazardous(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))  # For the toy stages, in other processes.
    return HazardousProject(tmp_path)
