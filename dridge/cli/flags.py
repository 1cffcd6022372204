"""The arguments and options that several commands have, with their help."""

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
SampleDim = Annotated[
    str | None,
    Option(metavar="NAME|AXIS", help="The dimension of the arrays that gives their rows."),
]
MissingChoice = Literal["raise", "drop", "per_target", "mean"]

Output = Annotated[
    str, Option("--output", "-o", metavar="PATH", help="Where the result is written.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an earlier result. Never replaces anything else.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of the table.")]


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
