"""A table as people really save and read it gives the clean result, or a message that names the cause."""

import io

import numpy as np
import pandas as pd
import pytest

import tfp_banana as banana
from tests.helpers import BINARY, fitted, mlp
from tfp_banana.knowledge import Parity, Rule
from tfp_banana.preprocessing import Tabular

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "age": np.where(np.arange(120) % 17 == 3, np.nan, RNG.integers(20, 70, 120)),
        "pay": RNG.integers(1000, 9000, 120) + 0.25,
        "job": np.where(np.arange(120) % 13 == 5, None, RNG.choice(["nurse", "pilot"], 120)),
        "smokes": np.where(np.arange(120) % 11 == 7, np.nan, RNG.integers(2, size=120)),
        "ill": RNG.integers(2, size=120),
    }
)
INPUTS = ["age", "pay", "job", "smokes"]
KNOWLEDGE = [Parity("smokes"), Rule("smokes == 1 and job == 'pilot'", 1)]
FLAGS = CLEAN.astype({"smokes": "boolean", "ill": "boolean"})


def reread(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def saved(frame=CLEAN, **options):
    return frame.to_csv(**{"index": False, **options})


def figures(model, frame):
    audited = banana.audit(model, KNOWLEDGE, frame, draws=1)
    return [*model.predict(frame)[:, 0], model.evaluate(frame, frame.ill, verbose=0), *audited.violation, *audited.rows]


@pytest.fixture(scope="module")
def model():
    tabular = Tabular().adapt(CLEAN[INPUTS])
    return fitted(
        mlp(tabular.width, 1), CLEAN, CLEAN.ill, banana.callbacks.MAP(steps=5), loss=BINARY, preprocess=tabular
    )


SAME = {
    "semicolons": lambda: reread(saved(sep=";", decimal=","), sep=";", decimal=","),
    "TRUE and FALSE": lambda: reread(saved(FLAGS).replace("True", "TRUE").replace("False", "FALSE")),
    "nullable": lambda: reread(saved(FLAGS), dtype_backend="numpy_nullable"),
    "objects": lambda: FLAGS.astype(object),
    "categories": lambda: FLAGS.astype({"job": "category", "smokes": "category", "ill": "category"}),
    "another index and order": lambda: CLEAN[CLEAN.columns[::-1]].set_axis(np.arange(120)[::-1] // 2),
}


@pytest.mark.parametrize("form", SAME)
def test_the_clean_result(model, form):
    frame = SAME[form]()
    assert Tabular().adapt(frame[INPUTS])._columns == model.preprocess._columns
    np.testing.assert_allclose(figures(model, frame), figures(model, CLEAN), 1e-6)


NAMED = {
    "sep=';'": lambda: reread(saved(sep=";")),
    "wrong separator.*sep=';'": lambda: reread(saved(sep=";", decimal=",")),
    r"sep='\\t'": lambda: reread(saved(sep="\t")),
    "sep=','": lambda: reread(saved(), sep=";"),
    "'pay'.*,25'.*decimal=": lambda: reread(saved(sep=";", decimal=","), sep=";").assign(age=CLEAN.age),
    "'pay'.*thousands=": lambda: CLEAN.assign(pay=CLEAN.pay.map("{:,}".format)),
    r"'pay'.*'\$.*strip the signs": lambda: CLEAN.assign(pay=CLEAN.pay.map("${}".format)),
    r"'age'.*'\?'.*na_values=": lambda: reread(saved(CLEAN.assign(age=CLEAN.age.astype(object).fillna("?")))),
    "2 empty rows, the first at row 120": lambda: reread(saved() + ",,,,\n,,,,\n"),
    "'job' has.*' Pilot'.*(letter case|Did you mean 'pilot')": lambda: CLEAN.assign(job=[" Pilot", *CLEAN.job[1:]]),
    "skiprows=": lambda: reread("Staff in 2024,,,,\n" + saved()),
}


@pytest.mark.parametrize("message", NAMED)
def test_the_cause_is_named_when_adapting_and_when_predicting(model, message):
    for use in (Tabular().adapt, model.predict):
        with pytest.raises((ValueError, UserWarning), match=message):
            use(NAMED[message]())


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (reread(saved(index=True)), "'Unnamed: 0'.*index_col=0"),
        (CLEAN.assign(seen=[f"visit {i}" for i in range(120)]), "'seen' has 120 categories in 120 rows"),
        (CLEAN.assign(code=10**9 + np.arange(120) % 3), "'code' has codes too long"),
    ],
    ids=["index", "names", "codes"],
)
def test_a_column_that_should_be_no_such_input_is_named(frame, message):
    with pytest.raises((ValueError, UserWarning), match=message):
        Tabular(categorical=[name for name in frame if name == "code"]).adapt(frame)


def test_a_group_in_two_spellings_is_named(model):
    with pytest.raises(UserWarning, match="'town' has the values.*Unicode"):
        banana.audit(model, Parity("town"), CLEAN.assign(town=["Malmo\u0308", "Malm\u00f6", "Lund"] * 40))


def test_warnings_point_at_the_users_line(model):
    with pytest.warns(UserWarning, match="never saw") as caught:
        model.predict(CLEAN.assign(job="judge"))
    assert [warning.filename for warning in caught if "never saw" in str(warning.message)] == [__file__]


def test_other_letter_case_in_the_header_is_named(model):
    with pytest.raises(ValueError, match="Did you mean 'AGE'"):
        model.predict(CLEAN.rename(columns=str.upper))


def test_one_column_may_have_a_comma_in_its_name_and_one_row_may_be_empty(model):
    assert Tabular().adapt(pd.DataFrame({"weight, kg": [1.5, 2.0]})).width == 1
    assert np.isfinite(model.predict(pd.DataFrame({name: [None] for name in INPUTS}))).all()
