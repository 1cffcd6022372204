"""The commands as users see them. What each one does is the function of its name in `actions`."""

from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from dridge.cli import flags
from dridge.core.version import VERSION

app = typer.Typer(
    help="Exact ridge regression on data that does not fit in memory.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _run(context: typer.Context) -> None:
    from dridge.cli import actions  # only now, since it imports NumPy and all the rest

    actions.run(context.command.name, context.params)


def _numbers(text: str) -> list[float]:
    try:
        return list(map(float, text.split(",")))
    except ValueError:
        raise typer.BadParameter(f"it takes numbers with commas between; got {text!r}.") from None


def _criterion(text: str) -> str | int:
    if text in ("auto", "gcv", "loo", "reml"):
        return text
    if text.isdecimal() and int(text) >= 2:
        return int(text)
    raise typer.BadParameter(f"--cv takes auto, gcv, loo, reml or at least 2 folds; got {text!r}.")


def _names_or_all(text: str) -> list[str] | bool:
    """The text is empty if the flag stands alone."""
    return text.split(",") if text else True


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print("dridge", VERSION)
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help(), err=True)
        raise typer.Exit(2)


@app.command()
def fit(
    context: typer.Context,
    data: flags.Data,
    y: flags.Y = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="PATH", help="Save the model here.")
    ] = None,
    formula: Annotated[
        str | None,
        Option(
            metavar="TEXT", help='Of a table: y and the terms, as in "y ~ log(x) + a:b + s(z)".'
        ),
    ] = None,
    target: flags.Target = None,
    features: flags.Features = None,
    categorical: flags.Categorical = None,
    reader_option: flags.ReaderOption = None,
    weights: flags.Weights = None,
    offset: flags.Offset = None,
    groups: Annotated[
        str | None,
        Option(metavar="NAME", help="A zarr array, or a column, of groups that folds keep whole."),
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="Fit a model for each value of these columns or dimensions."),
    ] = None,
    covariates: Annotated[
        list[str] | None,
        Option(
            metavar="NAMES|PATH",
            help="Unpenalised columns: of the table by name, or an array or a table by path.",
        ),
    ] = None,
    sample_dim: flags.SampleDim = None,
    family: Annotated[
        Literal["poisson", "gamma", "binomial", "logistic"] | None,
        Option(
            help="Fit a generalised linear model. binomial takes 0 and 1 or shares, and predicts "
            "probabilities; logistic takes two labels of any kind, and predicts labels."
        ),
    ] = None,
    alpha: Annotated[
        Any,
        Option(
            parser=_numbers,
            metavar="NUMBERS",
            help="The penalty, or one for each target. Default: it is chosen.",
        ),
    ] = None,
    alphas: Annotated[
        Any,
        Option(
            parser=_numbers,
            metavar="NUMBERS",
            help="Candidates, as in 0.1,1,10. Default: they span the spectrum.",
        ),
    ] = None,
    cv: Annotated[
        Any,
        Option(
            parser=_criterion,
            metavar="auto|gcv|loo|reml|K",
            help="How alpha is chosen; K is a number of folds.",
        ),
    ] = None,
    bands: Annotated[
        Any,
        Option(
            parser=_names_or_all,
            metavar="[LABELS]",
            help="Give each band of columns its own alpha: a label for each column, as in a,a,b. "
            "Alone, it makes a band of each categorical or list column, and one of the others.",
        ),
    ] = None,
    candidates: Annotated[
        int | None,
        Option(min=1, metavar="N", help="With --bands: try N random ratios of the bands' alphas."),
    ] = None,
    alpha_per_target: Annotated[
        bool, Option("--alpha-per-target", help="Choose an alpha for each target.")
    ] = False,
    fit_intercept: Annotated[
        bool, Option(help="Whether to fit an intercept, which is not penalised.")
    ] = True,
    standardize: Annotated[
        Any,
        Option(
            parser=_names_or_all,
            metavar="[NAMES]",
            help="Penalise the numeric columns as if they had unit variance: all, or the blocks or "
            "columns that are named.",
        ),
    ] = None,
    penalty_factor: Annotated[
        Any,
        Option(
            parser=_numbers,
            metavar="NUMBERS",
            help="One factor for each column; 0 leaves it unpenalised.",
        ),
    ] = None,
    solver: Annotated[
        Literal["auto", "gram", "tsqr", "dual", "cg"],
        Option(help="auto takes the fastest for the shape, and checks its accuracy."),
    ] = "auto",
    missing: Annotated[
        flags.MissingChoice,
        Option(
            help="NaN is an error; or drops its row; or in y, drops it for that target alone; or "
            "as that, and in X becomes its column's mean."
        ),
    ] = "raise",
    store_basis: Annotated[
        bool | None,
        Option(
            "--store-basis/--no-store-basis",
            help="Keep the singular vectors, which uncertainty needs, even if they show training "
            "rows.",
        ),
    ] = None,
    tol: Annotated[float | None, Option(help="Where the cg solver stops.")] = None,
    max_iter: Annotated[
        int | None, Option(help="The most iterations of cg, or steps of a --family.")
    ] = None,
    device: flags.Device = None,
    memory_limit: flags.MemoryLimit = None,
    precision: flags.Precision = None,
    progress: flags.Progress = None,
    absent_chunks: flags.AbsentChunks = None,
    scheduler: flags.Scheduler = None,
    workers: flags.Workers = None,
    checkpoint: flags.Checkpoint = None,
    overwrite: flags.Overwrite = False,
    json: flags.Json = False,
) -> None:
    """Fit a ridge model to arrays, genotypes, a table or a saved summary.

    Alpha is chosen by a criterion that suits the data, unless --alpha or --cv says otherwise.

    \b
      dridge fit data.zarr/X data.zarr/y -o model.zarr
      dridge fit sales.parquet --target price --features area,rooms -o model.zarr
      dridge fit sales.csv --target price --categorical town -o model.zarr
      dridge fit sales.csv --formula "log(price) ~ s(area) + re(town)" -o model.zarr
      dridge fit sales.parquet --target units --by store -o stores.zarr
      dridge fit cohort.vcz traits.csv --target height --covariates age --missing mean
      dridge fit ratings.csv --target y --categorical student,teacher --bands
      dridge fit claims.parquet --target claims --family poisson --offset log_years
      dridge fit summary.zarr --alpha 10 -o model.zarr
    """
    _run(context)


@app.command()
def summarize(
    context: typer.Context,
    data: flags.Data,
    output: flags.Output,
    y: flags.Y = None,
    target: flags.Target = None,
    features: flags.Features = None,
    categorical: flags.Categorical = None,
    reader_option: flags.ReaderOption = None,
    weights: flags.Weights = None,
    sample_dim: flags.SampleDim = None,
    solver: Annotated[
        Literal["gram", "tsqr"], Option(help="tsqr is slower, and keeps twice as many digits.")
    ] = "gram",
    missing: Annotated[
        Literal["raise", "drop"], Option(help="Whether a row with NaN is an error or is left out.")
    ] = "raise",
    device: flags.Device = None,
    memory_limit: flags.MemoryLimit = None,
    precision: flags.Precision = None,
    progress: flags.Progress = None,
    absent_chunks: flags.AbsentChunks = None,
    scheduler: flags.Scheduler = None,
    workers: flags.Workers = None,
    checkpoint: flags.Checkpoint = None,
    overwrite: flags.Overwrite = False,
    json: flags.Json = False,
) -> None:
    """Reduce data to a summary, which can be merged and fitted from.

    \b
      dridge summarize monday.zarr/X monday.zarr/y -o monday-summary.zarr
    """
    _run(context)


@app.command()
def merge(
    context: typer.Context,
    summaries: Annotated[
        list[str], Argument(metavar="SUMMARY", help="Summaries with the same columns.")
    ],
    output: flags.Output,
    overwrite: flags.Overwrite = False,
    json: flags.Json = False,
) -> None:
    """Merge summaries into the summary of all their rows.

    \b
      dridge merge summaries/*.zarr -o week.zarr
    """
    _run(context)


@app.command()
def predict(
    context: typer.Context,
    model: Annotated[str, Argument(metavar="MODEL", help="A saved model.")],
    data: flags.Data,
    output: flags.Output,
    features: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="Of a table: the columns. Default: the model's."),
    ] = None,
    covariates: Annotated[
        str | None,
        Option(metavar="PATH", help="Beside an array: the array or table of its covariates."),
    ] = None,
    sample_dim: flags.SampleDim = None,
    offset: flags.Offset = None,
    keep: Annotated[
        list[str] | None,
        Option(
            metavar="NAMES", help="Of a table: the columns to copy into a Parquet or CSV output."
        ),
    ] = None,
    reader_option: flags.ReaderOption = None,
    std: Annotated[
        str | None,
        Option(metavar="PATH", help="Write each prediction's standard deviation here."),
    ] = None,
    missing: Annotated[
        flags.MissingChoice | None,
        Option(help="Whether NaN is an error, predicts NaN, or is the mean. Default: as fitted."),
    ] = None,
    device: flags.Device = None,
    memory_limit: flags.MemoryLimit = None,
    precision: flags.Precision = None,
    progress: flags.Progress = None,
    absent_chunks: flags.AbsentChunks = None,
    scheduler: flags.Scheduler = None,
    workers: flags.Workers = None,
    overwrite: flags.Overwrite = False,
    json: flags.Json = False,
) -> None:
    """Write a model's prediction for each row to a zarr array, a .parquet file or a .csv file.

    \b
      dridge predict model.zarr new.zarr/X -o predictions.zarr
      dridge predict model.zarr new.parquet --keep id -o predictions.csv
    """
    _run(context)


@app.command()
def show(
    context: typer.Context,
    file: Annotated[str, Argument(metavar="FILE", help="A saved model or summary.")],
    plot: Annotated[
        str | None,
        Option(metavar="FILE", help="Draw the model's plots to a .png, .svg or .pdf file."),
    ] = None,
    table: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Write the table of coefficients to a .csv or .parquet file.",
        ),
    ] = None,
    levels: Annotated[
        bool, Option("--levels", help="With --table: list the eliminated levels too.")
    ] = False,
    overwrite: flags.Overwrite = False,
    json: flags.Json = False,
) -> None:
    """Describe a saved model or summary.

    \b
      dridge show model.zarr --plot model.png
      dridge show model.zarr --table coefficients.csv
    """
    _run(context)
