"""The shipped configs reach the figures of docs/results.md, on events that they were not trained on."""

import shutil

import pytest

PIXEL_FIGURES = ("eff_1", "eff_0.9", "eff_0.5", "eff_0", "perfect_1", "fake", "unmatched", "score")
HARD_FIGURES = ("eff_1", "perfect_1")


def assert_near(result, names, published):
    assert {name: result[name] for name in names} == pytest.approx(dict(zip(names, published, strict=True)), abs=0.003)


@pytest.fixture
def without_cells(shared, tmp_path):
    ignored = shutil.ignore_patterns("*-cells.*")
    return lambda sample: shutil.copytree(shared / "data/trackml" / sample, tmp_path / "events", ignore=ignored)


def test_the_demo_events(figures, checkout):
    result = figures("demo", checkout / "data/demo")
    assert_near(result, PIXEL_FIGURES, (0.9958, 0.9965, 0.9943, 0.9466, 0.9873, 0.0, 0.0042, 0.9494))


def test_trackml_pixels(figures, shared):
    result = figures("trackml-pixels", shared / "data/trackml/pixels")
    assert_near(result, PIXEL_FIGURES, (0.9945, 0.9949, 0.9924, 0.9830, 0.9938, 0.0013, 0.0017, 0.9834))


def test_trackml_pixels_without_cells(figures, without_cells):
    result = figures("trackml-pixels", without_cells("pixels"))
    assert_near(result, PIXEL_FIGURES, (0.9844, 0.9847, 0.9819, 0.9412, 0.9766, 0.0112, 0.0121, 0.9602))


def test_the_full_trackml_event(figures, shared):
    result = figures("trackml", shared / "data/trackml/full")
    assert_near(result, HARD_FIGURES, (0.9901, 0.9583))
    assert_near(result["pixels"], PIXEL_FIGURES, (0.9984, 0.9981, 0.9961, 0.9902, 0.9953, 0.0001, 0.0008, 0.9869))


def test_the_full_trackml_event_without_cells(figures, without_cells):
    assert_near(figures("trackml", without_cells("full")), HARD_FIGURES, (0.9848, 0.9461))


def test_the_balanced_pipeline(figures, shared):
    result = figures("trackml-balanced", shared / "data/trackml/full")
    assert_near(result, HARD_FIGURES, (0.9871, 0.9340))
    assert_near(result["pixels"], PIXEL_FIGURES, (0.9977, 0.9968, 0.9927, 0.9757, 0.9805, 0.0002, 0.0011, 0.9736))


def test_the_fast_pipeline(figures, shared):
    assert_near(figures("trackml-fast", shared / "data/trackml/full"), HARD_FIGURES, (0.9621, 0.8945))
