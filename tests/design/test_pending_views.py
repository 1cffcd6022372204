"""What `select` and `lagged` give before any input is opened."""

import numpy as np

import dridge


def test_a_view_names_itself_in_the_users_words():
    view = dridge.lagged(dridge.select(np.zeros((3, 2)), rows=[0, 1]), [0, 1])
    assert repr(view).startswith("<dridge lags of <dridge selection of ")
