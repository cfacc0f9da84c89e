import click
import pytest

from dqn_tf.cli.options import Count


@pytest.mark.parametrize(
    ("text", "expected"),
    [("0", 0), ("500_000", 500_000), ("500K", 500_000), ("1.5M", 1_500_000), ("Best", "best")],
)
def test_count_parses_suffixes_and_keywords(text, expected):
    assert Count(minimum=0, keywords=("best",)).convert(text, None, None) == expected


@pytest.mark.parametrize("text", ["", "0", "-1", "1.5", "nan", "1e999999", "best"])
def test_count_rejects_invalid_text(text):
    with pytest.raises(click.BadParameter, match=f"received '{text}'"):
        Count().convert(text, None, None)
