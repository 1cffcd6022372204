"""The arguments and options of the commands, with their help."""

from typing import Annotated, Literal

from typer import Argument, Option

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="X as a zarr array, .npy files, or genotypes (.vcz or .bed); or a table: Parquet or "
        "CSV, in one or many files.",
    ),
]
Y = Annotated[
    str | None,
    Argument(
        metavar="Y",
        help="Beside an array X: the array y, or a table with --target.",
    ),
]
Target = Annotated[
    list[str] | None,
    Option(metavar="NAMES", help="Of a table: the columns of y, repeated or with commas."),
]
Formula = Annotated[
    str | None,
    Option(metavar="TEXT", help='Of a table: y and the terms, as in "y ~ log(x) + a:b + s(z)".'),
]
Features = Annotated[
    list[str] | None,
    Option(
        metavar="NAMES",
        help="Of a table: the columns of X. Default: all those that have no other role.",
    ),
]
Categorical = Annotated[
    list[str] | None,
    Option(metavar="NAMES", help="Of a table: the columns whose levels each get a coefficient."),
]
Keep = Annotated[
    list[str] | None,
    Option(metavar="NAMES", help="Of a table: the columns to copy into a Parquet or CSV output."),
]
ReaderOption = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUE", help="An option of the table's reader, as in skipfooter=1"),
]
Weights = Annotated[
    str | None,
    Option("--weights", "--sample-weight", metavar="NAME", help="A zarr array, or a column."),
]
Offset = Annotated[
    str | None,
    Option(metavar="NAME", help="With a family: a zarr array, or a column, added to the link."),
]
Family = Annotated[
    Literal["poisson", "gamma", "binomial", "logistic"] | None,
    Option(
        help="Fit a generalised linear model. binomial takes 0 and 1 or shares, and predicts "
        "probabilities; logistic takes two labels of any kind, and predicts labels."
    ),
]
Groups = Annotated[
    str | None,
    Option(metavar="NAME", help="A zarr array, or a column, of groups that folds keep whole."),
]
By = Annotated[
    list[str] | None,
    Option(metavar="NAMES", help="Fit a model for each value of these columns or dimensions."),
]
Covariates = Annotated[
    list[str] | None,
    Option(
        metavar="NAMES|PATH",
        help="Unpenalised columns: of the table by name, or an array or a table by path.",
    ),
]
SampleDim = Annotated[
    str | None,
    Option(metavar="NAME|AXIS", help="The dimension of the arrays that gives their rows."),
]
MissingChoice = Literal["raise", "drop", "per_target", "mean"]
Missing = Annotated[
    MissingChoice,
    Option(
        help="NaN is an error; or drops its row; or in y, drops it for that target alone; or as "
        "that, and in X becomes its column's mean."
    ),
]
SummaryMissing = Annotated[
    Literal["raise", "drop"], Option(help="Whether a row with NaN is an error or is left out.")
]

Output = Annotated[
    str, Option("--output", "-o", metavar="PATH", help="Where the result is written.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an earlier result. Never replaces anything else.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of the table.")]

Alpha = Annotated[
    str | None,
    Option(metavar="NUMBERS", help="The penalty, or one for each target. Default: it is chosen."),
]
Alphas = Annotated[
    str | None,
    Option(metavar="NUMBERS", help="Candidates, as in 0.1,1,10. Default: they span the spectrum."),
]
Cv = Annotated[
    str | None,
    Option(metavar="auto|gcv|loo|reml|K", help="How alpha is chosen; K is a number of folds."),
]
Bands = Annotated[
    str | None,
    Option(
        metavar="[LABELS]",
        help="Give each band of columns its own alpha: a label for each column, as in a,a,b. "
        "Alone, it makes a band of each categorical or list column, and one of the others.",
    ),
]
Candidates = Annotated[
    int | None,
    Option(min=1, metavar="N", help="With --bands: try N random ratios of the bands' alphas."),
]
AlphaPerTarget = Annotated[
    bool, Option("--alpha-per-target", help="Choose an alpha for each target.")
]
FitIntercept = Annotated[bool, Option(help="Whether to fit an intercept, which is not penalised.")]
Standardize = Annotated[
    str | None,
    Option(
        metavar="[NAMES]",
        help="Penalise the numeric columns as if they had unit variance: all, or the blocks or "
        "columns that are named.",
    ),
]
PenaltyFactor = Annotated[
    str | None,
    Option(metavar="NUMBERS", help="One factor for each column; 0 leaves it unpenalised."),
]
Solver = Annotated[
    Literal["auto", "gram", "tsqr", "dual", "cg"],
    Option(help="auto takes the fastest for the shape, and checks its accuracy."),
]
SummarySolver = Annotated[
    Literal["gram", "tsqr"], Option(help="tsqr is slower, and keeps twice as many digits.")
]
StoreBasis = Annotated[
    bool | None,
    Option(
        "--store-basis/--no-store-basis",
        help="Keep the singular vectors, which uncertainty needs, even if they show training rows.",
    ),
]
Tol = Annotated[float | None, Option(help="Where the cg solver stops.")]
MaxIter = Annotated[int | None, Option(help="The most iterations of cg, or steps of a --family.")]

Device = Annotated[Literal["cpu", "cuda"] | None, Option(help="Where the arithmetic is done.")]
MemoryLimit = Annotated[
    str | None, Option(metavar="SIZE", help="Memory for each process, such as 8GB.")
]
Precision = Annotated[
    Literal["float64", "float32"] | None, Option(help="Of the products within one tile.")
]
Progress = Annotated[
    bool | None,
    Option("--progress/--no-progress", help="Show progress on stderr. Default: in a terminal."),
]
Checkpoint = Annotated[
    str | None, Option(metavar="DIR", help="Keep finished tasks here, to resume after a crash.")
]
AbsentChunks = Annotated[
    Literal["raise", "fill"] | None,
    Option(help="fill reads every chunk that was never written as the store's fill value."),
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
]
Workers = Annotated[
    int | None,
    Option(
        min=1,
        metavar="N",
        help="Run on N new local processes; with --scheduler, wait until it has N workers.",
    ),
]
