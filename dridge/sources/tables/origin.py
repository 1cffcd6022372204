"""What the columns of a table are picked from."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

from dridge.arrays import is_instance

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")


@dataclasses.dataclass(frozen=True)
class Pick:
    names: tuple[Any, ...]
    ndim: int = 2
    categorical: frozenset[Hashable] = frozenset()
    text: frozenset[Hashable] = frozenset()  #: those that a CSV file is to give as they are typed
    is_bare: bool = False  #: whether dridge made the table, so that the user does not hold it


class Origin(ABC):
    """Tables that have the same origin have the same rows in the same order."""

    names: tuple[Any, ...]
    is_query = False  #: whether another run of it might give the rows in another order
    hint = ""  #: ends the error for a column that is not there

    @abstractmethod
    def open(self, pick: Pick, name: str, numeric: bool) -> Any:
        """A source, or else a frame, for the argument `name`."""

    @abstractmethod
    def load(self, pick: Pick) -> Any:
        """The columns as a pandas frame, with the rows in the order that a source has them."""

    @abstractmethod
    def reader(self, pick: Pick) -> Any:
        """The same as an Arrow stream."""


class FrameOrigin(Origin):
    """A pandas or a Dask frame, which have sources of their own."""

    def __init__(self, frame: Any) -> None:
        self.frame, self.names = frame, tuple(frame.columns)

    def open(self, pick: Pick, name: str, numeric: bool) -> Any:
        frame = self.frame
        converted = [each for each in pick.names if numeric and each in pick.categorical]
        if is_instance(frame, "pandas", "DataFrame"):
            # Selecting or converting through the frame would copy every column in pandas 2.
            if pick.names != self.names:
                columns = {each: frame[each] for each in pick.names}
                frame = type(frame)(columns, frame.index, copy=False)
            frame = frame.copy(deep=False)
            for each in converted:
                frame[each] = frame[each].astype("category")
        else:
            frame = frame[list(pick.names)]
            frame = frame.astype(dict.fromkeys(converted, "category")) if converted else frame
        return frame[pick.names[0]] if pick.ndim == 1 else frame

    def load(self, pick: Pick) -> Any:
        frame = self.frame[list(pick.names)]
        if is_instance(frame, "pandas", "DataFrame"):
            return frame
        from dridge.sources.dask_frame import computed

        return computed(frame)

    def reader(self, pick: Pick) -> Any:
        import pyarrow as pa

        return pa.Table.from_pandas(self.load(pick), preserve_index=False).to_reader()


def is_csv(path: str) -> bool:
    return path.lower().removesuffix(".gz").removesuffix(".zst").endswith((".csv", ".tsv", ".txt"))
