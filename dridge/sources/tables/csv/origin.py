"""CSV files as the origin of a table."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from dridge.core.errors import Message, advice, quoted, warn
from dridge.core.redaction import redacting_errors
from dridge.sources.tables.arrow_origin import ArrowOrigin
from dridge.sources.tables.csv.layout import find_layout
from dridge.sources.tables.csv.options import checked
from dridge.sources.tables.csv.reading import FileBatches
from dridge.sources.tables.csv.store import CsvStore, type_in
from dridge.sources.tables.csv.text import TextFile
from dridge.sources.tables.csv.totals import refuse_totals
from dridge.sources.tables.origin import ColumnChoice, Form
from dridge.sources.tables.partitions import Partitions, typed_keys
from dridge.sources.tables.store import Store


class CsvOrigin(ArrowOrigin):
    """The head of each file is read at once, and the rest when a column is first used."""

    def __init__(
        self,
        filesystem: AbstractFileSystem,
        paths: Sequence[str],
        partitions: Partitions,
        options: dict[str, Any],
    ) -> None:
        self.options = checked(options)
        self.partitions = partitions
        files = [TextFile(filesystem, path, self.options.encoding) for path in paths]
        layouts = {file.name: find_layout(file, self.options) for file in files}
        self.layouts = list(filter(None, layouts.values()))
        if not self.layouts:
            raise files[0].unreadable("It is empty.")
        empty = [name for name, layout in layouts.items() if layout is None]
        if empty:
            warn(f"The table leaves out {quoted(empty, 3)}, which is empty.", UserWarning)
        names = [name for layout in self.layouts for name in layout.names]
        self.names = tuple(dict.fromkeys([*names, *partitions]))
        self.unlisted = frozenset(name for layout in self.layouts for name in layout.unnamed)
        self._rows: FileBatches | None = None
        self._as_text: frozenset[Hashable] = frozenset()

    @property
    def hint(self) -> Message:
        layout = self.layouts[0]
        line = layout.n_lines_above
        if not line:
            return advice(" Pass {header} if the first line is its header.", header=True)
        return f' Those are from line {line:,} of "{layout.file.name}". ' + advice(
            "Pass {skiprows} if that is a title, or the right separator, as in {sep}",
            skiprows=line,
            sep=";" if layout.dialect.sep == "," else ",",
        )

    def store(self, choice: ColumnChoice, forms: Mapping[str, Form]) -> Store:
        self._as_text |= choice.categorical | choice.text
        rows = self._rows = self._rows or self._read()
        # A column may be wanted as text after it was read as numbers, so that 007 is now 7.
        wanted = [name for name, form in forms.items() if form != "numbers"]
        texts = {name for name in wanted if type_in(rows, name, forms[name]) == pa.string()}
        if texts & rows.converted:
            self._as_text |= texts
            again = self._read()
            if again.edges[-1] != rows.edges[-1]:
                raise self.layouts[0].file.unreadable("The table has changed. Make it again.")
            self._rows = again
        return CsvStore(self._rows, forms, typed_keys(self.partitions, forms))

    @redacting_errors
    def _read(self) -> FileBatches:
        rows = FileBatches(self.layouts, self.options, self._as_text)
        if self.options.check_totals and rows.parts:
            refuse_totals(rows)
        return rows
