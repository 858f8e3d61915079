"""Models that read from right to left."""

import pytest

import hrlm
from hrlm import HrlmError


def test_it_is_a_forward_model_of_the_reversed_text(toy_corpus, tmp_path):
    def reverse(line):
        return " ".join(line.split()[::-1])

    lines = (toy_corpus / "valid.txt").read_text(encoding="utf-8").splitlines()
    (tmp_path / "reversed.txt").write_text("\n".join(map(reverse, lines)), encoding="utf-8")
    settings = dict(unit="word", hidden=8, steps=5, progress=False)
    hrlm.train(toy_corpus / "valid.txt", out=tmp_path / "m", backward=True, **settings)
    backward, forward = hrlm.load(tmp_path / "m"), hrlm.train(tmp_path / "reversed.txt", **settings)
    assert backward.score(lines) == pytest.approx(forward.score(map(reverse, lines)), abs=1e-3)

    for call in (backward.generate, lambda: hrlm.correct(backward, "a"), lambda: backward.close(backward.start())):
        with pytest.raises(HrlmError, match="backward"):
            call()
    with pytest.raises(HrlmError, match="tokenizer"):
        hrlm.Mixture([forward, backward])
    with pytest.raises(HrlmError, match="backward"):
        hrlm.train(toy_corpus / "valid.txt", backward=True, context="stream")
