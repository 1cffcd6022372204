"""Remedies are data, which the command line spells as flags."""

import pickle

import numpy as np
import pandas as pd
import pytest

from dridge.cli import main
from dridge.core.errors import advice
from tests import truth
from tests.stores import write


def test_a_message_keeps_its_settings_when_joined_and_when_pickled():
    message = "X {has} NaN. " + advice("Pass {missing}", missing="drop") + "."
    (again,) = pickle.loads(pickle.dumps(ValueError(message))).args
    assert again == message == 'X {has} NaN. Pass missing="drop".'
    assert again.spelled(lambda setting: setting.name.upper()) == "X {has} NaN. Pass MISSING."


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--memory-limit 1MB", "as in --memory-limit 5MB."),
        ("--alpha 0 --solver gram", "--solver auto would solve it again"),
        ("--alpha 1 --solver cg --max-iter 1", "--standardize converges faster"),
    ],
)
def test_errors_and_warnings_name_flags(flags, remedy, tmp_path, capsys, recwarn):
    X, y = truth.regression(90, 80 if "cg" in flags else 3)
    X[:, 1] = X[:, 0] + 1e-7 * X[:, 1]
    paths = write(tmp_path / "X", X, X.shape), write(tmp_path / "y", y, y.shape)
    main(["fit", *paths, *flags.split()])
    assert remedy in capsys.readouterr().err


def test_a_column_named_like_a_remedy_stays_as_it_is(tmp_path, capsys):
    table = pd.DataFrame({'missing="drop"': [1, np.nan, 3], "y": [1, 2, 4]})
    table.to_parquet(path := tmp_path / "table.parquet")
    assert main(["fit", str(path), "--target", "y"]) == 1
    assert '("missing="drop""). Clean the data or pass --missing drop,' in capsys.readouterr().err
