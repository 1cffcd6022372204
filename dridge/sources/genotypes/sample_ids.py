"""The ids of genotyped samples, and where the labels of another input have them."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dridge.core.arrays import Indices, Labels
from dridge.core.errors import quoted
from dridge.sources.common.row_ids import counts_from_zero, may_be_row_numbers

if TYPE_CHECKING:
    import pandas as pd

#: What the ids of samples are called, as a column, a level or a coordinate. The first is surest.
_ID_NAMES = ("iid", "sample_id", "id", "eid")


def id_names(names: Iterable[Hashable]) -> list[Hashable]:
    """Those of `names` that say they hold ids: FID and IID, one name, or none."""
    plain = {str(name).lstrip("#").lower(): name for name in names}
    if "fid" in plain and "iid" in plain:
        return [plain["fid"], plain["iid"]]
    return [plain[name] for name in _ID_NAMES if name in plain][:1]


@dataclass(frozen=True)
class SampleIds:
    """The `row_ids` of genotypes. Other labels are a pandas index, or `SampleIds` too."""

    iid: NDArray[np.str_]
    fid: NDArray[np.str_] | None  #: the families, if the file has any
    rows: Indices  #: where each sample is in the file

    def __len__(self) -> int:
        return len(self.iid)

    def __getitem__(self, rows: slice | Indices) -> "SampleIds":
        fid = None if self.fid is None else self.fid[rows]
        return SampleIds(self.iid[rows], fid, self.rows[rows])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Labels:
        return np.array(self.iid, dtype)

    def are_ids(self, labels: "pd.Index", name: str) -> bool:
        """Whether the `labels` of the input `name` are ids, and not the numbers of its rows."""
        if isinstance(labels, SampleIds) or labels.dtype.kind not in "iu":
            return True
        ours, theirs = self._keys(labels)
        if set(ours) == set(theirs):
            return True
        if counts_from_zero(labels):
            return not may_be_row_numbers(labels) and len(labels) != len(self)
        if not may_be_row_numbers(labels):
            return True
        if theirs == self.rows.tolist() or set(ours).isdisjoint(theirs):
            return False
        if self.are_beyond_rows(labels) or ours == self.rows.tolist():
            return True
        raise ValueError(
            f"{name} is labelled by whole numbers, {quoted(theirs, 3)}, which may be the ids of "
            'samples or the numbers of rows. If they are ids, name them with rename_axis("IID"). '
            "If not, take them off with to_numpy()."
        )

    def are_beyond_rows(self, numbers: "pd.Index") -> bool:
        """Whether they are too large to be the numbers of the samples' rows."""
        return bool(numbers.min() > self.rows.max(initial=0) + 1)

    def n_shared(self, labels: "pd.Index") -> int:
        ours, theirs = self._keys(labels)
        return len(set(ours).intersection(theirs))

    def rows_in(self, labels: "pd.Index", name: str) -> Indices:
        """For each sample, its row in the input `name`, which has these `labels`; or −1."""
        ours, theirs = self._keys(labels)
        if ours == theirs:
            return np.arange(len(ours))
        self._refuse_shared_ids(ours, theirs, name)
        repeated = _repeated(theirs, among=ours)
        if repeated:
            raise ValueError(
                f"{name} has several rows with the id {quoted(repeated, 3)}. Keep one row for each "
                "sample, or repeat the genotypes with dridge.select(genotypes, rows=ids)."
            )
        rows = _positions(ours, theirs)
        if (rows < 0).all():
            raise ValueError(
                f"No genotyped sample is in {name}: the genotypes have the ids {quoted(ours, 3)}, "
                f"and {name} has {quoted(theirs, 3)}. Give it the same ids, as its index or in a "
                'column "IID" of its table. To pair the rows by position, take its labels off.'
            )
        return rows

    def positions_of(self, labels: "pd.Index", name: str) -> Indices:
        """Where each of the `labels` is among the samples, which are those of the input `name`."""
        ours, theirs = self._keys(labels)
        self._refuse_shared_ids(ours, theirs, "rows")
        positions = _positions(theirs, ours)
        absent = [theirs[i] for i in np.flatnonzero(positions < 0).tolist()]
        if absent:
            raise ValueError(
                f"{name} has no rows labelled {quoted(absent)}. Its labels are {quoted(ours, 3)}."
            )
        return positions

    def _refuse_shared_ids(
        self, ours: Sequence[Hashable], theirs: Sequence[Hashable], name: str
    ) -> None:
        repeated = _repeated(ours, among=theirs)
        if repeated:
            raise ValueError(
                f"Several genotyped samples have the id {quoted(repeated, 3)}. Label {name} by "
                "both FID and IID, or keep one of them with dridge.select(genotypes, rows=mask)."
            )

    def _keys(self, labels: "pd.Index") -> tuple[Sequence[Hashable], Sequence[Hashable]]:
        """The ids of the samples and the `labels`, in a form in which the same ids are equal."""
        fid, iid = _fid_and_iid(labels)
        if fid is not None and self.fid is None:
            # PLINK joins the two when it writes a VCF file.
            joined = [f"{family}_{each}" for family, each in zip(fid, iid, strict=True)]
            if not set(joined).isdisjoint(self.iid.tolist()):
                return self.iid.tolist(), joined
        ours, theirs = _in_one_form(self.iid, iid)
        if fid is None or self.fid is None:
            return ours, theirs
        our_families, their_families = _in_one_form(self.fid, fid)
        ours = list(zip(our_families, ours, strict=True))
        theirs = list(zip(their_families, theirs, strict=True))
        return ours, theirs


def _fid_and_iid(labels: "pd.Index") -> tuple["pd.Index | Labels | None", "pd.Index | Labels"]:
    if isinstance(labels, SampleIds):
        return labels.fid, labels.iid
    if labels.nlevels == 1:
        return None, labels
    levels = id_names(labels.names) or [0, 1]
    *fid, iid = map(labels.get_level_values, levels)
    return fid[0] if fid else None, iid


def _in_one_form(
    ids: NDArray[np.str_], labels: "pd.Index"
) -> tuple[Sequence[Hashable], Sequence[Hashable]]:
    """Genotypes keep their ids as text. They are read as numbers if the labels are numbers."""
    theirs = labels.tolist()
    if any(isinstance(each, str | bytes) for each in theirs):
        texts = [each.decode() if isinstance(each, bytes) else str(each) for each in theirs]
        return ids.tolist(), texts
    ours = [int(each) if each.removeprefix("-").isdecimal() else each for each in ids.tolist()]
    return ours, [each if isinstance(each, int | float) else str(each) for each in theirs]


def _repeated(keys: Sequence[Hashable], among: Sequence[Hashable]) -> list[Hashable]:
    wanted = set(among)
    return [key for key, count in Counter(keys).items() if count > 1 and key in wanted]


def _positions(wanted: Sequence[Hashable], known: Sequence[Hashable]) -> Indices:
    places = {key: position for position, key in enumerate(known)}
    return np.array([places.get(key, -1) for key in wanted], np.intp)
