"""The format of a file, by its name or its first bytes. Nothing here needs Arrow."""

from pathlib import PurePosixPath

from dridge.core.errors import printable

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
PARQUET_START = b"PAR1"
_CSV_SUFFIXES = (".csv", ".tsv", ".txt")
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}

_SAVE = "Save it as CSV or Parquet, or read it with pandas or polars and pass the frame."
#: What each is, its suffixes, how its files start, and what to do about it.
_OTHER_FORMATS: list[tuple[str, str, tuple[bytes, ...], str]] = [
    ("a spreadsheet", ".xlsx .xlsm .xlsb .xls .ods .numbers", (b"\xd0\xcf\x11\xe0",), _SAVE),
    ("a spreadsheet or a zip archive", ".zip", (b"PK\x03\x04",), f"Unpack an archive. {_SAVE}"),
    ("an archive", ".tar .tgz .7z .rar .xz .lz4", (b"\xfd7zXZ", b"7z\xbc\xaf"), "Unpack it."),
    ("compressed", "", (b"\x1f\x8b", b"\x28\xb5\x2f\xfd"), "End its name in .gz or .zst, to suit."),
    ("Parquet", "", (PARQUET_START + b"\x15",), "End its name in .parquet."),
    ("an Arrow or Feather file", ".arrow .feather .ipc", (b"ARROW1",), _SAVE),
    ("an ORC or Avro file", ".orc .avro", (b"Obj\x01",), _SAVE),
    ("JSON", ".json .jsonl .ndjson", (b'{"', b"[{", b"{\n", b"[\n"), _SAVE),
    ("HTML or XML", ".html .htm .xml", (b"<?xml", b"<!DOCTYPE", b"<!doctype", b"<html"), _SAVE),
    ("a file of Stata, SPSS, SAS or R", ".dta .sav .sas7bdat .xpt .rds .rda .rdata", (), _SAVE),
    ("a database", ".db .sqlite .duckdb", (b"SQLite format",), "Pass a DuckDB query of it."),
    ("an array", ".npy .npz .h5 .hdf5 .nc", (b"\x93NUMPY", b"\x89HDF"), "Pass it as an array."),
    ("a pickle", ".pkl .pickle", (), _SAVE),
    ("a PDF document", ".pdf", (b"%PDF-",), "Get the table as CSV or Parquet."),
]


def _name(path: str) -> PurePosixPath:
    is_url = path.startswith(("http://", "https://"))
    return PurePosixPath((path.partition("?")[0] if is_url else path).lower())


def compression_of(path: str) -> str | None:
    return _COMPRESSIONS.get(_name(path).suffix)


def suffix_of(path: str) -> str:
    """The suffix of the format, which may come before that of a compression."""
    name = _name(path)
    return name.with_suffix("").suffix if compression_of(path) else name.suffix


def is_csv(path: str) -> bool:
    return suffix_of(path) in _CSV_SUFFIXES


def is_parquet(path: str) -> bool:
    return suffix_of(path) in PARQUET_SUFFIXES


def refuse_other_format(path: str, start: bytes = b"") -> None:
    """Name the format of a file that is to be read as text, if its name or `start` shows one."""
    for what, suffixes, starts, remedy in _OTHER_FORMATS:
        if suffix_of(path) in suffixes.split() or start.startswith(starts):
            raise ValueError(f'"{printable(path)}" is {what}, and cannot be read as CSV. {remedy}')
