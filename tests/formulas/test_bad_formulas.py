"""What is wrong with a formula is named, with its place, and nothing in it is ever run."""

import builtins
import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dridge
from dridge import plots
from tests.formulas.common import mixed, sales

ROWS = sales(60)


@pytest.mark.parametrize(
    "term",
    [
        "__import__('pathlib').Path('ran').touch()",
        "open('ran', 'w')",
        "I(open('ran', 'w'))",
        "{open('ran', 'w')}",
        "{x}",
        "log(x, open('ran', 'w'))",
        "poly(x, k=open('ran', 'w'))",
        "center(open('ran', 'w'))",
        "np.log(x)",
        "I(x.real.sum())",
        "I([each for each in x])",
        "I(lambda: 1)",
        "I(x if z else 1)",
        "I(x > 1)",
        "I(x % 2)",
        "I(log(x))",
        "I('x')",
        "I(1j * x)",
        "log(*x)",
        "log(x # z\n)",
        "log(x)(z)",
        "x[0]",
        "log(s(x))",
        "re(log(x))",
        "C(x, levels=3)",
        "bs(x, df=4)",
    ],
)
@pytest.mark.parametrize("formula", ["y ~ x + {}", "{} ~ x"])
def test_only_the_listed_functions_are_allowed(term, formula, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"character \d+.*log, log1p, exp, sqrt, abs, I\("):
        mixed(formula.format(term)).fit(ROWS)
    assert not list(tmp_path.iterdir())


def test_nothing_is_evaluated_as_python(monkeypatch):
    model = mixed("log(w) ~ I(x * 2) + poly(z, 2) + s(x, k=5) + re(shop) + C(b)").fit(ROWS)
    for name in ("eval", "exec"):
        monkeypatch.setattr(builtins, name, None)
    assert np.isfinite(model.fit(ROWS).predict(ROWS)).all()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x z", 'syntax error at character 5, "x z"'),
        ("y ~ x + ", r'syntax error at character 7, "\+ "'),
        ("y ~ (x + z", r'syntax error at character 5, "\(x'),
        ("y ~ x + log(z", r'not closed at character 9, "log\(z"'),
        ("y ~ x + `z", "not closed at character 9"),
        ("y ~ x / z", 'syntax error at character 7, "/ z"'),
        ("y ~ x ^ 2", "syntax error at character 7"),
        ("y ~ x %in% a", "syntax error at character 7"),
        ("y ~ 2:x", "syntax error at character 5"),
        ("y ~ x + (1 | a)", r"syntax error at character 12.*re\(g\)"),
        ("y ~ x ~ z", "syntax error at character 7"),
        ("y ~ (x + z) ** a", "syntax error at character 16"),
        ("y ~ x ** 2", r"write I\(x \*\* 2\)"),
        ("y ~ x | a | shop", r"takes one \|"),
        ("y ~ log(zz)", r'no column "zz".*term "log\(zz\)".*nearest it has: "z"'),
        ("y ~ . - Shop", 'no column "Shop".*nearest it has: "shop"'),
        ("y ~ 1", "no term"),
        ("", "no term"),
        ("y ~ y + x", "both sides"),
        ("C(b) ~ x", "before its ~"),
        ("y ~ I(2)", "names no column"),
        ("y ~ poly(x)", "k from 1 to 10"),
        ("y ~ s(x, k=10**9)", "k from 4 to 500"),
        ("y ~ s(x, z)", "one variable"),
        ("y ~ s(x):a", r'"s\(x\):a" crosses a smooth'),
        ("y ~ s(x) + s(x, k=5)", "twice"),
        ("y ~ x | re(a)", r"before the \|"),
        ("y ~ poly(b, 3)", r'"poly\(b, 3\)" needs 4 values.*has 3, from 2 to 10'),
        ("y ~ s(log(-x))", "no finite value"),
        ("y ~ log(a)", '"a".*holds text'),
        ("x + z", "requires y"),
        (["y", "x"], "must be text"),
        ("y ~ " + "x + " * 3000 + "z", "12,005 characters"),
        ("y ~ " + "(" * 60 + "x" + ")" * 60, "60 nested"),
        ("y ~ " + "log(" * 60 + "x" + ")" * 60, "nests more than 50"),
        ("y ~ I(" + "-" * 9000 + "x)", "not allowed"),
        ("y ~ . ** 10", "products to expand"),
        ("y ~ " + " * ".join(f"I(x + {j})" for j in range(40)), "products to expand"),
        ("y ~ " + " * ".join(f"I(x + {j})" for j in range(14)), "16,383 terms"),
        ("y ~ (x + z) ** 999999999", "syntax error"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_in_the_text(formula, message):
    with pytest.raises(ValueError, match=message):
        mixed(formula).fit(ROWS)


WORDS = [*"yxza~~++-:*|.()()01`,", "**", "2", "log(x)", "C(b)", "offset(w)", "log(", " "]


@settings(max_examples=400)
@given(st.sampled_from(["", "y ~ "]), st.lists(st.sampled_from(WORDS), max_size=7))
def test_any_text_is_fitted_or_refused_with_a_message(start, words):
    with contextlib.suppress(ValueError):
        model = dridge.Ridge(formula=start + " ".join(words)).fit(ROWS)
        assert np.isfinite(model.coef_).all()


@pytest.mark.parametrize("missing", ["raise", "drop", "mean"])
@pytest.mark.parametrize(
    ("formula", "term"),
    [
        ("y ~ a + log(x)", "log(x)"),
        ("y ~ sqrt(x):a", "sqrt(x):a"),
        ("y ~ s(log(x), k=5)", "s(log(x), k=5)"),
        ("y ~ z + re(a, I(1 / (x + 3)))", "re(a, I(1 / (x + 3)))"),
        ("log(x) ~ z", "log(x)"),
        ("y ~ z + offset(log(x))", "offset(log(x))"),
    ],
)
def test_a_term_without_a_value_is_named_with_its_row(formula, term, missing):
    rows = ROWS.copy()
    rows.loc[41, "x"] = -3
    model = mixed(formula, missing=missing)
    for use in (model.fit, lambda rows: model.fit(ROWS).score(rows)):
        with pytest.raises(ValueError, match="logarithm") as refusal:
            use(rows)
        assert f'row 41, term "{term}"' in str(refusal.value)


def test_a_missing_value_is_named_by_its_term():
    rows = ROWS.assign(a=ROWS["a"].mask(ROWS.index == 7))
    with pytest.raises(ValueError, match='NaN at row 7, term "a:shop"'):
        dridge.Ridge(formula="y ~ x + a:shop").fit(rows)


def test_a_column_that_is_not_numbers_is_named_as_the_user_would_pick_it():
    with pytest.raises(ValueError, match=r'^X\[\["z", "a"\]\], column 1 \("a"\), holds text'):
        dridge.Ridge(formula="y ~ z + log(a) + shop").fit(ROWS)
    with pytest.raises(ValueError, match=r'^X\[\["z"\]\] has 60 rows but sample_weight has 3'):
        dridge.Ridge(formula="y ~ z").fit(ROWS, sample_weight=np.ones(3))


@pytest.mark.parametrize("typo", ["?", "1,5,", "2.O", "(0.5)"])
def test_a_mistyped_number_makes_no_factor(typo, tmp_path):
    rows = ROWS.astype({"x": str})
    rows.loc[9, "x"] = typo
    rows.to_csv(tmp_path / "rows.csv")
    for X in (rows, dridge.table(tmp_path / "rows.csv")):
        with pytest.raises(ValueError, match=r'"x" is text, but most.*write C\(x\)'):
            dridge.Ridge(formula="y ~ x + a").fit(X)
        assert len(dridge.Ridge(formula="y ~ C(x)").fit(X).coef_) == len(rows)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: dridge.RidgeCV(formula="y ~ s(x)").fit(ROWS), "Use BandedRidgeCV"),
        (lambda: dridge.GLMRidge(formula="count ~ re(a)").fit(ROWS), "GLMRidgeCV"),
        (lambda: mixed(bands=list("abcdef")).fit(ROWS), "Leave out bands"),
        (lambda: mixed(bands=np.arange(6)).fit(ROWS), "Leave out bands"),
        (lambda: dridge.Ridge([[1], [1, 2]], formula="y ~ x").fit(ROWS), "alpha must be a number"),
        (lambda: mixed(penalty_factor={"z": [[1], [1, 2]]}).fit(ROWS), "penalty_factor.* must be"),
        (lambda: dridge.PCR(formula="y ~ x | a").fit(ROWS), r"Take the \|"),
        (lambda: dridge.LogisticRidge(formula="a ~ x + offset(z)").fit(ROWS), "no offset"),
        (lambda: dridge.GLMRidge(formula="w ~ x + offset(z)").fit(ROWS, offset=ROWS["z"]), "too"),
        (lambda: dridge.Ridge(formula="y ~ x").fit(ROWS, ROWS["z"]), "another y"),
        (lambda: dridge.Ridge(formula="log(w) ~ x").fit(ROWS).score(ROWS, ROWS["w"]), "another y"),
        (lambda: dridge.Ridge(formula="y ~ x").fit(np.ones((5, 2))), "named columns"),
        (lambda: dridge.Ridge(formula="y ~ x").fit(ROWS[["y", "x", "x"]]), "Several columns"),
        (lambda: mixed("y ~ x:z + `x:z`").fit(ROWS.assign(**{"x:z": 1})), "both called"),
        (lambda: dridge.Ridge(formula="y ~ a").fit(ROWS[:0]), "no rows"),
        (lambda: dridge.Ridge(formula="y ~ a").fit(ROWS, sample_weight=0), "weight is 0"),
        (lambda: dridge.Ridge(formula="y ~ x").partial_fit(ROWS, None), "Call fit"),
        (lambda: dridge.Ridge(0, formula="y ~ x * a").fit(ROWS).with_alpha(1), "Fit again"),
        (lambda: mixed().fit(ROWS).predict(ROWS.drop(columns="z")), 'no column "z"'),
        (lambda: plots.terms(dridge.Ridge(formula="y ~ x").fit(ROWS)), "has none"),
        (
            lambda: dridge.Ridge(formula="y ~ log(v)").fit(ROWS.assign(v=[[1, 2]] * len(ROWS))),
            "holds lists",
        ),
        (
            lambda: dridge.Ridge(formula="y ~ day").fit(ROWS.assign(day=pd.Timestamp(0))),
            r"dates.*C\(day\)",
        ),
    ],
)
def test_what_does_not_go_with_a_formula(use, message):
    with pytest.raises(ValueError, match=message):
        use()
