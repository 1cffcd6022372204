"""The commands as users see them. What each one does is the function of its name in `actions`."""

import importlib
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Annotated

import typer

from dridge.cli import flags
from dridge.core.version import VERSION

app = typer.Typer(
    help="Exact ridge regression on data that does not fit in memory.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

_RUNNING = {
    "device": flags.Device,
    "memory_limit": flags.MemoryLimit,
    "precision": flags.Precision,
    "progress": flags.Progress,
    "absent_chunks": flags.AbsentChunks,
    "scheduler": flags.Scheduler,
    "workers": flags.Workers,
}
_SWITCHES = {"overwrite": flags.Overwrite, "json": flags.Json}


def _command(**shared: object) -> Callable[[Callable[..., None]], None]:
    """Make a command of a function's name, help and parameters, and the `shared` flags."""

    def register(declared: Callable[..., None]) -> None:
        def run(**parameters: object) -> None:
            importlib.import_module("dridge.cli.actions").run(declared.__name__, parameters)

        added = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            for group, default in ((shared, None), (_SWITCHES, False))
            for name, annotation in group.items()
        ]
        parameters = [*signature(declared).parameters.values(), *added]
        vars(run)["__signature__"] = Signature(parameters)
        app.command(declared.__name__, help=declared.__doc__)(run)

    return register


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print("dridge", VERSION)
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help(), err=True)
        raise typer.Exit(2)


@_command(**_RUNNING, checkpoint=flags.Checkpoint)
def fit(
    data: flags.Data,
    y: flags.Y = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="PATH", help="Save the model here.")
    ] = None,
    formula: flags.Formula = None,
    target: flags.Target = None,
    features: flags.Features = None,
    categorical: flags.Categorical = None,
    reader_option: flags.ReaderOption = None,
    weights: flags.Weights = None,
    offset: flags.Offset = None,
    groups: flags.Groups = None,
    by: flags.By = None,
    covariates: flags.Covariates = None,
    sample_dim: flags.SampleDim = None,
    family: flags.Family = None,
    alpha: flags.Alpha = None,
    alphas: flags.Alphas = None,
    cv: flags.Cv = None,
    bands: flags.Bands = None,
    candidates: flags.Candidates = None,
    alpha_per_target: flags.AlphaPerTarget = False,
    fit_intercept: flags.FitIntercept = True,
    standardize: flags.Standardize = None,
    penalty_factor: flags.PenaltyFactor = None,
    solver: flags.Solver = "auto",
    missing: flags.Missing = "raise",
    store_basis: flags.StoreBasis = None,
    tol: flags.Tol = None,
    max_iter: flags.MaxIter = None,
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


@_command(**_RUNNING, checkpoint=flags.Checkpoint)
def summarize(
    data: flags.Data,
    output: flags.Output,
    y: flags.Y = None,
    target: flags.Target = None,
    features: flags.Features = None,
    categorical: flags.Categorical = None,
    reader_option: flags.ReaderOption = None,
    weights: flags.Weights = None,
    sample_dim: flags.SampleDim = None,
    solver: flags.SummarySolver = "gram",
    missing: flags.SummaryMissing = "raise",
) -> None:
    """Reduce data to a summary, which can be merged and fitted from.

    \b
      dridge summarize monday.zarr/X monday.zarr/y -o monday-summary.zarr
    """


@_command()
def merge(
    summaries: Annotated[
        list[str], typer.Argument(metavar="SUMMARY", help="Summaries with the same columns.")
    ],
    output: flags.Output,
) -> None:
    """Merge summaries into the summary of all their rows.

    \b
      dridge merge summaries/*.zarr -o week.zarr
    """


@_command(**_RUNNING)
def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A saved model.")],
    data: flags.Data,
    output: flags.Output,
    features: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Of a table: the columns. Default: the model's."),
    ] = None,
    covariates: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Beside an array: the array or table of its covariates."),
    ] = None,
    sample_dim: flags.SampleDim = None,
    offset: flags.Offset = None,
    keep: flags.Keep = None,
    reader_option: flags.ReaderOption = None,
    std: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Write each prediction's standard deviation here."),
    ] = None,
    missing: Annotated[
        flags.MissingChoice | None,
        typer.Option(
            help="Whether NaN is an error, predicts NaN, or is the mean. Default: as fitted."
        ),
    ] = None,
) -> None:
    """Write a model's prediction for each row to a zarr array, a .parquet file or a .csv file.

    \b
      dridge predict model.zarr new.zarr/X -o predictions.zarr
      dridge predict model.zarr new.parquet --keep id -o predictions.csv
    """


@_command()
def show(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A saved model or summary.")],
    plot: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Draw the model's plots to a .png, .svg or .pdf file."),
    ] = None,
    table: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Write the table of coefficients to a .csv or .parquet file.",
        ),
    ] = None,
    levels: Annotated[
        bool, typer.Option("--levels", help="With --table: list the eliminated levels too.")
    ] = False,
) -> None:
    """Describe a saved model or summary.

    \b
      dridge show model.zarr --plot model.png
      dridge show model.zarr --table coefficients.csv
    """
