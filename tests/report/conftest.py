import pytest

from tests.report.paper_run import PaperRun


@pytest.fixture
def paper(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return PaperRun(tmp_path)


@pytest.fixture(scope="module")
def dumped(tmp_path_factory):
    """Run with dumps. Tests may add files to it, but change none."""
    paper = PaperRun(tmp_path_factory.mktemp("paper"))
    paper.run("--dump")
    return paper
