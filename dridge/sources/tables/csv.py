"""CSV files, as DuckDB's reader parses them."""

import os
import re
import shutil
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import fsspec

from dridge.errors import printable
from dridge.sources.tables.objects import ArrowOrigin, query_height
from dridge.sources.tables.origin import Pick
from dridge.sources.tables.spool import Spool, temporary_directory, write_stream
from dridge.sources.tables.store import Store

try:
    import duckdb
except ImportError as error:
    raise ImportError('CSV files need dridge\'s extra "csv". Install that.') from error

_REMEDY = "give the reader its sep, skiprows, header or encoding."
_UNEVEN = (
    "No separator gives every line the same number of cells, as where there is a title above the "
    "header, a line is short or long, or the line ends are mixed."
)
#: Types are taken from every row: in a column of integers, a later 1.5 would be rounded.
_EVERY_ROW = {"sample_size": -1, "files_to_sniff": -1}


class CsvOrigin(ArrowOrigin):
    def __init__(
        self, location: str, paths: list[str], remote: Any, options: dict[str, Any]
    ) -> None:
        self.location, self.remote = location, remote
        self.paths = paths if remote is None else list(map(remote.unstrip_protocol, paths))
        # Left to guess, DuckDB may take a row that starts with # for a comment, and skip it.
        self.options = {"comment": "", **options}
        if (encoding := self.options.pop("encoding", None)) is not None:
            self.paths, self.remote = self._as_utf8(paths, encoding), None
        self._spools: dict[frozenset[Hashable], Spool] = {}
        with self._relation() as rows:
            self.names = tuple(rows.columns)
        if "names" not in options and not all(re.fullmatch(r"column\d+", n) for n in self.names):
            # DuckDB finds a header that ends in a separator, and then reads it as a row.
            self.options.setdefault("header", True)

    @property
    def hint(self) -> str:  # type: ignore[override]
        # Lines of unequal length are taken for a single column.
        uneven = self._uneven_line() if len(self.names) == 1 else ""
        return f"{uneven} If that is not the file's header, {_REMEDY}"

    def _as_utf8(self, paths: list[str], encoding: str) -> list[str]:
        """Copies of the files, since DuckDB's Python reader takes no other encoding."""
        files, (directory, _) = self.remote or fsspec.filesystem("file"), temporary_directory(self)
        # In directories of the same names, which may be columns.
        copies = [f"{directory}/{os.path.normpath('/' + path)}.csv" for path in paths]
        for path, copy in zip(paths, copies, strict=True):
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            try:
                with (
                    files.open(path, "rt", compression="infer", encoding=encoding) as text,
                    open(copy, "w", encoding="utf-8", newline="") as target,
                ):
                    shutil.copyfileobj(text, target)
            except (UnicodeError, LookupError) as error:
                raise self._unreadable(f"{error}.") from None
        return copies

    def store(self, pick: Pick) -> Store:
        for text, spool in self._spools.items():
            if (text ^ pick.text).isdisjoint(pick.names):
                return spool
        return self._spools.setdefault(pick.text, Spool(partial(self._write, pick.text)))

    def _write(self, text: frozenset[Hashable], path: str) -> None:
        given = self.options.get("dtype") or {}
        given = given if isinstance(given, dict) else dict(zip(self.names, given, strict=False))
        types = {**dict.fromkeys(text, "VARCHAR"), **given}
        whole = {name: value for name, value in _EVERY_ROW.items() if name not in self.options}
        with self._relation(**whole, **({"dtype": types} if types else {})) as rows:
            if tuple(rows.columns) != self.names:
                cause = "Its later rows have other columns than its first."
                raise self._unreadable(cause + self._uneven_line())
            write_stream(rows.to_arrow_reader(query_height(len(self.names))), path)

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        # Remote files come through fsspec, so that DuckDB fetches no extension.
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            connection.execute("SET enable_progress_bar = false")
            if self.remote is not None:
                connection.register_filesystem(self.remote)
            yield connection

    @contextmanager
    def _relation(self, **options: Any) -> Iterator[Any]:
        with self._connection() as connection:
            try:
                yield connection.read_csv(self.paths, **{**self.options, **options})
            except duckdb.Error as error:
                cause = " ".join(str(error).split("\n\n")[0].split()).rstrip(".") + "."
                if "parsing dialect" in cause:  # and then lists all that it has tried
                    cause = _UNEVEN + self._uneven_line()
                raise self._unreadable(cause) from error

    def _uneven_line(self) -> str:
        """A sentence on the first line that DuckDB would skip if it were allowed to."""
        lenient = {"all_varchar": True, "store_rejects": True, "rejects_limit": 1}
        with self._connection() as connection, suppress(duckdb.Error):
            rows = connection.read_csv(self.paths, **{**self.options, **lenient})
            rows.aggregate("count(*)").fetchall()
            for line, text in connection.sql("SELECT line, csv_line FROM reject_errors").fetchall():
                shown = printable(text.strip()[:60])
                return f' Line {line:,} has more or fewer cells than others: "{shown}".'
        return ""

    def _unreadable(self, cause: str) -> ValueError:
        return ValueError(
            f'"{printable(self.location)}" cannot be read as CSV. {printable(cause)} Mend the '
            f"file, or {_REMEDY}"
        )
