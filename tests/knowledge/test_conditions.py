"""Which rows a condition in text selects."""

import numpy as np
import pandas as pd
import pytest

import tfp_banana as banana
from tests.helpers import affine
from tfp_banana.knowledge import Bounds, Monotone, comparing
from tfp_banana.knowledge.conditions import Condition
from tfp_banana.preprocessing import Tabular

GRADES = ["low", "medium", "high"]
X = pd.DataFrame(
    {
        "score": [1.0, 2.0, 3.0, 4.0],
        "dose": pd.array([0.05, 0.1, 0.2, None], "Float32"),
        "share": [0.1, 0.2, 0.3, 0.4],
        "stamp": 1_700_000_000 + np.arange(4),
        "sold": pd.date_range("2024-11-18", periods=4),
        "ward": pd.Categorical([10, 20, 20, 30], [10, 20, 30, 40]),
        "grade": pd.Categorical(["low", "high", "medium", None], GRADES, ordered=True),
        "place": pd.Categorical([1, 2, 3, 3], [3, 2, 1], ordered=True),
        "unit": ["icu", "ward", "icu", None],
    }
).assign(text=lambda x: x.sold.astype(str), zoned=lambda x: x.sold.dt.tz_localize("UTC"))


def selected(when):
    return banana.audit(affine([1.0]), Bounds(high=9, when=when), X, inputs=["score"]).rows[0]


@pytest.mark.parametrize(
    ("when", "rows"),
    [
        ("dose > 0.1", 1),
        ("dose * 10 >= 1", 2),
        ("share * 3 > 0.3", 3),
        ("share - 0.1 == 0.2", 1),
        ("stamp > 1700000002", 1),
        ("sold > '2024-11-19'", 2),
        ("text <= '2024-11-19' and zoned == sold", 2),
        ("ward in [10, 40]", 1),
        ("grade >= 'medium'", 2),
        ("place > 2", 1),
        ("'icu' != unit", 1),
    ],
)
def test_the_rows(when, rows):
    assert selected(when) == rows


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ("sold > 2024-01-05", "would be arithmetic"),
        ("sold > 20241119", "a date or a duration is compared"),
        ("sold > '11/19/2024'", "year first"),
        ("ward != 21", "no row has the value 21"),
        ("'icuu' == unit", "Did you mean 'icu'"),
        ("grade > 'middle'", "none of the ordered categories"),
        ("unit > 'icu'", "text is ordered"),
    ],
)
def test_what_is_unclear_is_named(when, message):
    with pytest.raises(ValueError, match=message):
        selected(when)


def test_monotone_follows_dates_and_the_order_that_tabular_has_seen():
    x = pd.concat([X[:3]] * 20)[["grade", "sold"]]
    tabular, net = Tabular().adapt(x), affine([3, 1, 2, 1])  # The features are high, low, medium and the date.
    knowledge = [Monotone(["grade", "sold"]), Monotone(decreasing="grade"), Monotone(decreasing="sold")]
    for rows in (x, x.astype(str)):
        assert banana.audit(net, knowledge, rows, preprocess=tabular).violation.tolist() == [0, 1, 1]


COLUMNS = {
    "a": np.array([1, 2, 3, np.nan]),
    "b c": np.array([0, 1, 1, 0]),
    "t": np.array(["x", "y", "", "a`b"], object),
    "single": np.float32([2.2, 2.3, 0, 0]),
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a > 1", [0, 1, 1, 0]),
        ("not a > 1", [1, 0, 0, 0]),
        ("a != 2", [1, 0, 1, 0]),
        ("a > 2 or not `b c`", [1, 0, 1, 1]),
        ("-1 < a - 2 * `b c` <= 1 and\n a / 2 < 1.2", [1, 1, 0, 0]),
        ("t in ['x', 'a`b']", [1, 0, 0, 1]),
        ("t not in ('x',)", [0, 1, 0, 1]),
        ("single > 2.2", [0, 1, 0, 0]),
    ],
)
def test_conditions(text, expected):
    assert Condition(text)(lambda name: comparing.read(COLUMNS[name])).tolist() == list(map(bool, expected))


@pytest.mark.parametrize(
    "text",
    [
        "print('run') == 1",
        "a.real > 0",
        "a[0] > 1",
        "a > 1 & a < 3",
        "a = 1",
        "a",
        "t > 'x'",
        "t == 1",
        "a ** 2 > 1",
        "(" * 900,
        "a>1" * 900,
        "",
    ],
)
def test_text_is_never_run(text, capsys):
    with pytest.raises(ValueError, match="condition"):
        Condition(text)(lambda name: comparing.read(COLUMNS[name]))
    assert not capsys.readouterr().out
