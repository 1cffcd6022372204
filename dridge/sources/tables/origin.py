"""What the columns of a table are picked from."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Literal

from dridge.core.arrays import Input, is_instance
from dridge.sources.common.refusals import cannot_be_levels
from dridge.sources.dask.graph_internals import computed, meta_of

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    import pyarrow as pa

#: What a column is wanted as, where the files hold only its text. "values" are numbers if all
#: of them are and none is a code such as 007. "typed" keeps even spaces and the word NA.
Form = Literal["numbers", "values", "levels", "typed"]


@dataclasses.dataclass(frozen=True)
class ColumnChoice:
    """The columns that a table has picked from its origin, and how they are to be read."""

    names: tuple[Any, ...]
    ndim: int = 2
    categorical: frozenset[Hashable] = frozenset()
    text: frozenset[Hashable] = frozenset()  #: those that are given back as they are typed
    is_bare: bool = False  #: whether dridge made the table, so that the user does not hold it


class Origin(ABC):
    """Tables that have the same origin have the same rows in the same order."""

    names: tuple[Any, ...]
    unlisted: frozenset[Hashable] = frozenset()  #: those that a table has only if they are picked
    categorical: frozenset[Hashable] = frozenset()  #: those that are so without being named
    is_query = False  #: whether another run of it might give the rows in another order

    @property
    def hint(self) -> str:
        """Ends the error for a column that is not there."""
        return ""

    @abstractmethod
    def open(self, choice: ColumnChoice, name: str, numeric: bool) -> Input:
        """A source, or else a frame, for the argument `name`."""

    @abstractmethod
    def holds(self, choice: ColumnChoice) -> list[str]:
        """For each column a word such as "numbers", "text" or "categories"."""

    @abstractmethod
    def load(self, choice: ColumnChoice) -> "pd.DataFrame":
        """The columns as a pandas frame, with the rows in the order that a source has them."""

    @abstractmethod
    def reader(self, choice: ColumnChoice) -> "pa.RecordBatchReader":
        """The columns as an Arrow stream, in the same order of rows."""


class FrameOrigin(Origin):
    """A pandas or a Dask frame, which have sources of their own."""

    def __init__(self, frame: "dd.DataFrame | pd.DataFrame") -> None:
        self.frame = frame
        self.names = tuple(frame.columns)

    def open(self, choice: ColumnChoice, name: str, numeric: bool) -> Input:
        frame = self.frame
        converted = [each for each in choice.names if numeric and each in choice.categorical]
        if is_instance(frame, "pandas", "DataFrame"):
            # Selecting or converting through the frame would copy every column in pandas 2.
            if choice.names != self.names:
                columns = {each: frame[each] for each in choice.names}
                frame = type(frame)(columns, frame.index, copy=False)
            frame = frame.copy(deep=False)
            for each in converted:
                try:
                    frame[each] = frame[each].astype("category")
                except (TypeError, NotImplementedError):
                    raise cannot_be_levels(name, each) from None
        else:
            frame = frame[list(choice.names)]
            frame = frame.astype(dict.fromkeys(converted, "category")) if converted else frame
        return frame[choice.names[0]] if choice.ndim == 1 else frame

    def holds(self, choice: ColumnChoice) -> list[str]:
        from pandas.api.types import infer_dtype

        frame = self.frame
        if not is_instance(frame, "pandas", "DataFrame"):
            frame = frame[list(choice.names)]
            has_objects = any(dtype == "object" for dtype in frame.dtypes)
            frame = frame.partitions[0].compute() if has_objects else meta_of(frame)
        words = {"string": "text", "categorical": "categories", "datetime64": "dates"}
        return [words.get(infer_dtype(frame[name]), "numbers") for name in choice.names]

    def load(self, choice: ColumnChoice) -> "pd.DataFrame":
        frame = self.frame[list(choice.names)]
        if is_instance(frame, "pandas", "DataFrame"):
            return frame
        return computed(frame)

    def reader(self, choice: ColumnChoice) -> "pa.RecordBatchReader":
        import pyarrow as pa

        return pa.Table.from_pandas(self.load(choice), preserve_index=False).to_reader()
