"""From paths and column names to the arguments of `fit`, `summarize` and `predict`."""

import glob
import json
from collections import Counter
from collections.abc import Sequence
from types import SimpleNamespace as Given
from typing import TYPE_CHECKING, Any

import fsspec
import typer

from dridge.cli import arrays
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

#: The flags that mean something only beside a table.
OF_TABLES = ("target", "features", "categorical", "keep", "reader_option")

#: The block of X that --covariates gives beside an array, and the block of that array.
COVARIATES = "covariates"
PENALISED = "X"

_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")


def _is_named_as_table(location: str) -> bool:
    return is_parquet(location) or is_csv(location)


def _has_table_flags(given: Given) -> bool:
    return any(getattr(given, name, None) for name in OF_TABLES)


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


def training_data(given: Given) -> tuple[dict[str, Any], list[str]]:
    """X, y and the optional inputs, by the names that `fit` gives them; and the names of the
    blocks or columns of X that are not penalised."""
    others = _other_roles(given)
    covariates = getattr(given, "covariates", None) or ()
    if given.y is not None:
        return _array_data(given, others, covariates), [COVARIATES] if covariates else []
    if not given.target or not _is_table(given.data):
        _require(given.data)
        raise typer.BadParameter(
            "nothing says what y is. Give two zarr arrays, as in data.zarr/X data.zarr/y, or "
            "Parquet or CSV with --target or --formula."
        )
    _refuse_sample_dim(given)
    rows = _with_categories(given, _open(given, given.data))
    found = _roles(rows, given.target, others)
    taken = [name for each in found.values() for name in each.columns]
    if given.features:
        features = _columns(rows, given.features, "--features")
    else:
        features = [name for name in rows.columns if name not in taken]
    unpenalised = _columns(rows, covariates, "--covariates")
    _refuse_targets(found["y"], features, "--features")
    _refuse_targets(found["y"], unpenalised, "--covariates")
    by = _columns(rows, getattr(given, "by", None) or (), "--by")
    _refuse_targets(found["y"], by, "--by")
    return {"X": rows[list(dict.fromkeys(features + unpenalised + by))], **found}, unpenalised


def formula_data(given: Given) -> tuple[dict[str, Any], bool]:
    """As `training_data`, and whether the formula has smooths or random effects."""
    _require(given.data)
    if given.y is not None or not _is_table(given.data):
        raise typer.BadParameter("--formula needs one table, as Parquet or CSV.")
    _refuse_sample_dim(given)
    rows = _with_categories(given, _open(given, given.data))
    sides = expanded(given.formula, rows)
    if not sides.left:
        raise typer.BadParameter('--formula needs y before a ~, as in "y ~ x".')
    found = _named_roles(rows, _other_roles(given))
    # A dot does not stand for a column that has another role.
    written = {name for term in sides.written for name in columns_of(term.variables)}
    taken = {name for each in found.values() for name in each.columns} - written
    X = rows[[name for name in rows.columns if name not in taken]]
    return {"X": X, **found}, any(term.is_band for term in sides.written)


def _other_roles(given: Given) -> dict[str, str]:
    named = {role: getattr(given, role, None) for role in ("groups", "offset")}
    named["sample_weight"] = given.weights
    return {role: name for role, name in named.items() if name is not None}


def by_names(given: Given, X: Input) -> list[str]:
    if isinstance(X, Table):
        return _columns(X, given.by, "--by")
    return [name for each in given.by for name in each.split(",")]


def _array_data(
    given: Given, others: dict[str, str], covariates: Sequence[str]
) -> dict[str, Input]:
    """X is an array. The other inputs are arrays too, or columns of the table Y."""
    has_table = bool(given.target) and _is_table(given.y)
    if given.features or _is_named_as_table(given.data) or (given.target and not has_table):
        raise typer.BadParameter(
            "give either two zarr arrays, or a table with --target and --features."
        )
    if not has_table and (
        _is_named_as_table(given.y) or (_has_table_flags(given) and not covariates)
    ):
        raise typer.BadParameter(
            "give --target with a table Y, and no flag of a table without one."
        )
    X = arrays.features(given.data, given.sample_dim)
    if not has_table:
        paths = {"y": given.y, **others}
        found = {role: arrays.other_array(p, role, given.sample_dim) for role, p in paths.items()}
        if covariates:
            X = {COVARIATES: _covariates_at(given, covariates), PENALISED: X}
        return {"X": X, **found}
    rows = _open(given, given.y)
    if not covariates:
        return {"X": X, **_roles(_with_categories(given, rows), given.target, others)}
    # The categorical columns are the covariates', which may be in a file of their own.
    columns = _roles(rows, given.target, others)
    own: Input
    if len(covariates) > 1 or covariates[0] in rows.columns or not _exists(covariates[0]):
        names = _columns(rows, covariates, "--covariates")
        _refuse_targets(columns["y"], names, "--covariates")
        own = _with_categories(given, rows)[names]
    else:
        own = _covariates_at(given, covariates)
    return {"X": {COVARIATES: own, PENALISED: X}, **columns}


def _covariates_at(given: Given, paths: Sequence[str]) -> Input:
    if len(paths) > 1:
        raise typer.BadParameter("--covariates takes one path, or with a table, names of columns.")
    if _is_table(paths[0]):
        return _without_ids(given, _with_categories(given, _open(given, paths[0])))
    return arrays.other_array(paths[0], "--covariates", given.sample_dim)


def _without_ids(given: Given, covariates: Table) -> Table:
    """Beside genotypes, the columns of ids say whose covariates the others are."""
    samples = arrays.samples_of(given.data, given.sample_dim)
    ids = None if samples is None else ids_in(covariates, samples, "--covariates")
    return covariates if ids is None else covariates.drop(list(ids.names))


def _ids_to_keep(given: Given) -> Table | None:
    """Genotypes have no columns to keep, so a file of predictions gets the ids of its samples."""
    samples = arrays.samples_of(given.data, given.sample_dim)
    if samples is None or not is_table_file(given.output):
        return None
    from dridge.cli.prediction_files import id_table

    return id_table(samples)


def _roles(rows: Table, target: Sequence[str], others: dict[str, str]) -> dict[str, Table]:
    targets = _columns(rows, target, "--target")
    return {"y": rows[targets[0] if len(targets) == 1 else targets], **_named_roles(rows, others)}


def _named_roles(rows: Table, others: dict[str, str]) -> dict[str, Table]:
    return {role: rows[_columns(rows, [n], role, split=False)[0]] for role, n in others.items()}


def _refuse_targets(y: Table, names: list[str], flag: str) -> None:
    both = [name for name in y.columns if name in names]
    if both:
        raise ValueError(f"{quoted(both)} is in both --target and {flag}. Take it out of one.")


def _refuse_sample_dim(given: Given) -> None:
    if given.sample_dim is not None:
        raise typer.BadParameter("--sample-dim is for arrays, and DATA is a table.")


def _with_categories(given: Given, rows: Table) -> Table:
    return table(rows, categorical=_columns(rows, given.categorical or (), "--categorical"))


def _new_array(given: Given, model: "Estimator") -> Input:
    X = arrays.features(given.data, given.sample_dim)
    blocks = any_solution_of(model).features.by_block
    if (given.covariates is not None) != (COVARIATES in blocks and len(blocks) == 2):
        raise typer.BadParameter(
            "the model has covariates: give theirs for these rows with --covariates PATH."
            if given.covariates is None
            else "the model has no block of covariates. Leave out --covariates."
        )
    if given.covariates is None:
        return X
    own: Input
    if _is_table(given.covariates):
        rows = _open(given, given.covariates)
        names = blocks[COVARIATES].input_names or rows.columns
        own = rows[_columns(rows, names, "the model", split=False)]
    else:
        own = arrays.other_array(given.covariates, "--covariates", given.sample_dim)
    return {name: own if name == COVARIATES else X for name in blocks}


def new_data(given: Given, model: "Estimator") -> tuple[dict[str, Input], Table | None]:
    """X and any offset, by the names that `predict` gives them; and the columns to keep.

    By default X has the columns that the model names.
    """
    has_offset = given.offset not in (None, "0")
    found: dict[str, Input] = {}
    if not _is_table(given.data):
        if given.features or given.keep or (given.reader_option and not given.covariates):
            raise typer.BadParameter(
                "--features, --keep and --reader-option need Parquet or CSV, and DATA is neither."
            )
        found["X"] = _new_array(given, model)
        if has_offset:
            found["offset"] = arrays.other_array(given.offset, "offset", given.sample_dim)
        return found, _ids_to_keep(given)
    _refuse_sample_dim(given)
    if given.covariates is not None:
        raise typer.BadParameter(
            "--covariates is for an array. A table has them among its columns."
        )
    rows = _open(given, given.data)
    keep = _columns(rows, given.keep or (), "--keep")
    if given.features:
        features = _columns(rows, given.features, "--features")
    elif hasattr(model, "feature_names_in_"):
        features = _columns(rows, list(model.feature_names_in_), "the model", split=False)
    else:
        features = [name for name in rows.columns if name not in (*keep, given.offset)]
    rows = as_typed(rows, keep)
    found["X"] = rows[features]
    if has_offset:
        found["offset"] = rows[_columns(rows, [given.offset], "--offset", split=False)[0]]
    return found, rows[keep] if keep else None


def _exists(location: str) -> bool:
    files, path = fsspec.url_to_fs(location)
    return bool(files.exists(path) or files.glob(path))


def _require(location: str) -> None:
    if not _exists(location):
        raise FileNotFoundError(f'There is nothing at "{printable(location)}". Check the path.')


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


def _columns(rows: Table, given: Sequence[str], asker: str, *, split: bool = True) -> list[str]:
    """The names in `given`, which are split at commas unless a column has the whole as its name."""
    known = pickable(rows)
    names = [
        n for each in given for n in (each.split(",") if split and each not in known else [each])
    ]
    absent = [name for name in names if name not in known]
    if absent:
        raise ValueError(no_column(rows, absent, asker))
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"{asker} names {quoted(repeated)} more than once.")
    return names
