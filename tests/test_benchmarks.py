"""The benchmarks' rivals do the same jobs as we do."""

import sys

import pytest

from benchmarks import rivals
from benchmarks.survey.race import Race, run_race
from pys2s import DecodingOptions, Translator
from pys2s.model.folder import BUNDLED_MODEL
from pys2s.nn import Seq2Seq
from pys2s.speed.samples import french_sentences

LINES = french_sentences(12)


@pytest.fixture(scope="module")
def module():
    return Seq2Seq.load(BUNDLED_MODEL)


@pytest.mark.parametrize("options", [{"beam_size": 1}, {"sampling_topk": 1}, {"patience": 2}])
def test_searches(module, options):
    expected = Translator(module, compute_type="float32").translate(LINES, **options)
    found = rivals.decoder(module, DecodingOptions(**options)).translate(LINES, 5)
    assert found == [result.text for result in expected]


def test_scores(module):
    expected = Translator(module, compute_type="float32").score(LINES, LINES[::-1])
    found = rivals.score(module, LINES, LINES[::-1], 5)
    assert found == pytest.approx([each.log_prob for each in expected], rel=1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="it binds threads to cores")
def test_a_race_compares_answers():
    race = Race("it", {"rival": lambda: [1, 2]}, {"half": lambda: [1, 3], "none": lambda: None})
    assert [row.identical for row in run_race(race)] == [0.5, None]
