"""From paths and column names to the arguments of `fit`, `summarize` and `predict`."""

import glob
import json
from typing import TYPE_CHECKING, Any

import fsspec
import typer

from dridge.cli import arrays
from dridge.cli.given import Given, flag
from dridge.cli.predictions import is_table_file
from dridge.core.arrays import Input
from dridge.core.errors import printable, quoted
from dridge.estimators.inspection import any_solution_of
from dridge.formulas.parsing import expanded
from dridge.formulas.terms import columns_of
from dridge.sources.tables.formats import is_csv, is_parquet
from dridge.sources.tables.id_columns import ids_in
from dridge.sources.tables.table import Table, as_typed, no_column, pickable, table

if TYPE_CHECKING:
    from dridge.estimators.base import Estimator

#: The block of X that --covariates gives beside an array, and the block of that array.
_COVARIATES = "covariates"
_PENALISED = "X"

_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")


def training_data(given: Given) -> dict[str, Any]:
    """X, y and the optional inputs, by the names that `fit` gives them.

    Covariates set `given.penalty_factor`, and a formula's smooths and random effects `given.bands`.
    """
    if given.y:
        return _from_arrays(given)
    if not ((given.target or given.formula) and _is_table(given.data)):
        if not _exists(given.data):
            raise FileNotFoundError(
                f'There is nothing at "{printable(given.data)}". Check the path.'
            )
        raise typer.BadParameter(
            "nothing says what y is. Give two zarr arrays, as in data.zarr/X data.zarr/y, or "
            "Parquet or CSV with --target or --formula."
        )
    given.refuse("{} is for arrays, and DATA is a table.", "sample_dim")
    rows = _with_categories(given, _open(given, given.data))
    found = _roles(given, rows)
    taken = {name for each in found.values() for name in each.columns}
    if given.formula:
        taken -= _read_formula(given, rows)  # a dot does not stand for a column with another role
    features = _columns_of_x(given, rows, "features") or [n for n in rows.columns if n not in taken]
    covariates = _columns_of_x(given, rows, "covariates")
    if covariates:
        given.refuse("give --covariates, or 0 for them in {}; not both.", "penalty_factor")
        given.penalty_factor = dict.fromkeys(covariates, 0)
    names = dict.fromkeys(features + covariates + _columns_of_x(given, rows, "by"))
    return {"X": rows[list(names)], **found}


def _read_formula(given: Given, rows: Table) -> set[str]:
    """The columns that it names."""
    sides = expanded(given.formula, rows)
    if not sides.left:
        raise typer.BadParameter('--formula needs y before a ~, as in "y ~ x".')
    if any(term.is_band for term in sides.written):
        given.refuse("a formula with s or re takes no {}.", "alpha", "by")
        given.bands = given.bands or True
    return {name for term in sides.written for name in columns_of(term.variables)}


def _other_roles(given: Given) -> dict[str, str]:
    named = {"sample_weight": given.weights, "groups": given.groups, "offset": given.offset}
    return {role: name for role, name in named.items() if name is not None}


def _roles(given: Given, rows: Table) -> dict[str, Table]:
    """The inputs beside X, as columns of a table."""
    found = {role: _picked(rows, name, role) for role, name in _other_roles(given).items()}
    if given.target:
        targets = _columns(given, rows, "target")
        found["y"] = rows[targets[0] if len(targets) == 1 else targets]
    return found


def by_names(given: Given, X: Input) -> list[str]:
    return _columns(given, X, "by") if isinstance(X, Table) else ",".join(given.by).split(",")


def _from_arrays(given: Given) -> dict[str, Any]:
    """X is an array. The other inputs are arrays too, or columns of the table Y."""
    given.refuse("{} needs one table, as Parquet or CSV, and no Y.", "formula", "features")
    if _is_named_as_table(given.data) or (given.target and not _is_table(given.y)):
        raise typer.BadParameter("give either two zarr arrays, or a table with --target.")
    found: dict[str, Any]
    rows = None
    if given.target:
        rows = _open(given, given.y)
        # Beside covariates, the categorical columns are theirs, and may be in another file.
        found = _roles(given, rows if given.covariates else _with_categories(given, rows))
    elif _is_named_as_table(given.y):
        raise typer.BadParameter("give --target with a table Y.")
    else:
        paths = {"y": given.y, **_other_roles(given)}
        found = {role: arrays.other_array(given, path, role) for role, path in paths.items()}
    X = arrays.features(given)
    if given.covariates:
        X = {_COVARIATES: _covariates(given, rows), _PENALISED: X}
        given.penalty_factor = {_COVARIATES: 0, _PENALISED: given.penalty_factor or 1}
    elif rows is None:
        given.refuse("{} is for a table, and none is given.", "categorical", "reader_option")
    return {"X": X, **found}


def _covariates(given: Given, rows: Table | None) -> Input:
    """Those beside an array X: columns of the table Y, or a file of their own."""
    path, *others = given.covariates
    if rows is not None and (others or path in rows.columns or not _exists(path)):
        return _with_categories(given, rows)[_columns_of_x(given, rows, "covariates")]
    if others:
        raise typer.BadParameter("--covariates takes one path, or with a table, names of columns.")
    if not _is_table(path):
        return arrays.other_array(given, path, "--covariates")
    own = _with_categories(given, _open(given, path))
    # Beside genotypes, the columns of ids say whose covariates the others are.
    samples = arrays.sample_ids(given)
    ids = None if samples is None else ids_in(own, samples, "--covariates")
    return own if ids is None else own.drop(list(ids.names))


def new_data(given: Given, model: "Estimator") -> tuple[dict[str, Input], Table | None]:
    """X and any offset, by the names that `predict` gives them; and the columns to keep."""
    has_offset = given.offset not in (None, "0")
    if not _is_table(given.data):
        found = {"X": _new_array(given, model)}
        if has_offset:
            found["offset"] = arrays.other_array(given, given.offset, "offset")
        # Genotypes have no columns to keep, so a file of predictions gets the ids of the samples.
        samples = arrays.sample_ids(given)
        if samples is None or not is_table_file(given.output):
            return found, None
        from dridge.cli.table_files import id_table

        return found, id_table(samples)
    given.refuse("{} is for arrays, and DATA is a table.", "sample_dim", "covariates")
    rows = _open(given, given.data)
    keep = _columns(given, rows, "keep")
    rows = as_typed(rows, keep)
    if given.features:
        features = _columns(given, rows, "features")
    elif hasattr(model, "feature_names_in_"):
        features = list(model.feature_names_in_)
    else:
        features = [name for name in rows.columns if name not in (*keep, given.offset)]
    found = {"X": _picked(rows, features, "the model")}
    if has_offset:
        found["offset"] = _picked(rows, given.offset, "--offset")
    return found, rows[keep] if keep else None


def _new_array(given: Given, model: "Estimator") -> Input:
    complaint = "{} needs Parquet or CSV, and DATA is neither."
    given.refuse(complaint, "features", "keep")
    X = arrays.features(given)
    blocks = any_solution_of(model).features.by_block
    if _COVARIATES not in blocks or len(blocks) != 2:
        given.refuse("the model has no block of covariates. Leave out {}.", "covariates")
        given.refuse(complaint, "reader_option")
        return X
    if given.covariates is None:
        raise typer.BadParameter(
            "the model has covariates: give theirs for these rows with --covariates PATH."
        )
    own: Input
    if _is_table(given.covariates):
        rows = _open(given, given.covariates)
        own = _picked(rows, list(blocks[_COVARIATES].input_names or rows.columns), "the model")
    else:
        own = arrays.other_array(given, given.covariates, "--covariates")
    return {name: own if name == _COVARIATES else X for name in blocks}


def _is_named_as_table(location: str) -> bool:
    return is_parquet(location) or is_csv(location)


def _is_table(location: str) -> bool:
    """Whether to read `location` as a table. What is neither that nor zarr gets zarr's error."""
    if _is_named_as_table(location):
        return True
    if ".zip" in location.lower() or arrays.is_named_as_array(location):
        return False
    files, path = fsspec.url_to_fs(location)
    if any(files.exists(f"{path}/{mark}") for mark in _ZARR_MARKS):
        return False
    return glob.has_magic(path) or files.exists(path)


def _exists(location: str) -> bool:
    files, path = fsspec.url_to_fs(location)
    return bool(files.exists(path) or files.glob(path))


def _open(given: Given, location: str) -> Table:
    return table(location, **dict(map(_reader_option, given.reader_option or ())))


def _reader_option(text: str) -> tuple[str, object]:
    """Its value is JSON where it can be, and else text."""
    name, has_value, value = text.partition("=")
    if not has_value or name in ("source", "categorical"):
        raise typer.BadParameter(f"--reader-option takes the reader's NAME=VALUE; got {text!r}.")
    try:
        parsed = json.loads(value)
    except ValueError:
        return name, value
    # A marker of missing values is text, even if it is -999 or null.
    return name, value if name == "na_values" and not isinstance(parsed, list | str) else parsed


def _with_categories(given: Given, rows: Table) -> Table:
    return table(rows, categorical=_columns(given, rows, "categorical"))


def _columns(given: Given, rows: Table, option: str) -> list[str]:
    """The names that an `option` gives. They are split at commas, unless a column has the whole."""
    known = pickable(rows)
    names: list[str] = []
    for each in getattr(given, option) or ():
        names += [each] if each in known else each.split(",")
    _picked(rows, names, flag(option))
    return names


def _columns_of_x(given: Given, rows: Table, option: str) -> list[str]:
    """The `_columns` of an option, none of which may be a target."""
    names = _columns(given, rows, option)
    both = [name for name in _columns(given, rows, "target") if name in names]
    if both:
        raise ValueError(
            f"{quoted(both)} is in both --target and {flag(option)}. Take it out of one."
        )
    return names


def _picked(rows: Table, names: str | list[str], asker: str) -> Table:
    """`rows[names]`, with an error that says who asked for a column that is not there."""
    known = pickable(rows)
    absent = [name for name in ([names] if isinstance(names, str) else names) if name not in known]
    if absent:
        raise ValueError(no_column(rows, absent, asker))
    return rows[names]
