"""What the columns of an input are, kept with a summary or a model to check later input against."""

import dataclasses
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise, product, zip_longest
from typing import TYPE_CHECKING

import numpy as np

from dridge.columns.fields import Field, Levels, places, spelled, union
from dridge.core.arrays import Indices, Labels, Spans
from dridge.core.edges import edges_of
from dridge.core.errors import printable, quoted
from dridge.core.records import record

if TYPE_CHECKING:
    from dridge.formulas.terms import Formula

#: The coordinate of genotypes that has, for each variant, the fewest alleles that a call counts.
LEAST_PLOIDY = "least_ploidy"
#: Its value where no sample tells, as on the X chromosome of females. It agrees with any other.
NO_PLOIDY = 0
#: The memory of a column's name, and of a level with its entry in the table that finds it.
_NAME_BYTES = 100
_LEVEL_BYTES = 200
_NUMBER_BYTES = 24
#: Labels that take more than this are not sent to a cluster's tasks.
_MOST_SENT = 2**20


@record
class Coordinate:
    """Labels along some of the dimensions that were flattened into columns."""

    name: str
    dims: tuple[str, ...]
    values: Labels  #: numbers, dates, durations or text, with an axis for each of `dims`
    is_level: bool = False  #: whether it is one level of a stacked dimension's index

    def check_matches(self, given: "Coordinate", name: str, owner: str) -> None:
        """Refuse `given`, that of the input `name`, unless it has these labels of `owner`."""
        subject = f'The coordinate "{printable(self.name)}" of {name}'
        if self.values.shape != given.values.shape:
            raise ValueError(
                f"{subject} has shape {given.values.shape}, but {owner} has {self.values.shape}."
            )
        old = self.values.ravel()
        new = given.values.ravel()
        if self.name == LEAST_PLOIDY:
            new = np.where((old == NO_PLOIDY) | (new == NO_PLOIDY), old, new)
        at = first_difference(old, new)
        if at is None:
            return
        if self.name == LEAST_PLOIDY:
            remedy = (
                "A haploid call counts 0 or 1 in VCF, but 0 or 2 in PLINK's files and in stores "
                "made from them. Convert the genotypes as those were converted, or fit again "
                "without such variants, which dridge.select(genotypes, columns=mask) leaves out."
            )
        elif self.name in ("allele", "other_allele"):
            remedy = (
                "Write the genotypes with the same two alleles, in the same order; or fit again "
                "without such variants, which dridge.select(genotypes, columns=mask) leaves out."
            )
        elif _is_reordering(old, new):
            remedy = (
                "The labels are the same but their order differs: reorder them with sortby or sel."
            )
        else:
            remedy = "Select or interpolate it to the same labels."
        raise ValueError(
            f"{subject} is {printable(new[at])} at position {at:,}, where {owner} has "
            f"{printable(old[at])}. {remedy}"
        )


@record
class Block:
    """One of the named inputs that lie side by side in X."""

    name: str
    schema: "Schema"


@record
class Schema:
    """The columns of X or of y."""

    width: int
    ndim: int = 2  #: 1 for a y or weights given as a vector
    names: tuple[str, ...] | None = None
    #: Of a labelled array: the dimensions after the first, flattened in C order, and their sizes.
    dims: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()
    coordinates: tuple[Coordinate, ...] = ()
    title: str | None = None  #: the name of a labelled array as a whole
    #: Of a table that has categories or lists: its own columns. `names` are those of the matrix.
    fields: tuple[Field, ...] = ()
    #: Of a dict. Each has its own labels, and the whole has none of the above.
    blocks: tuple[Block, ...] = ()
    #: Of a frame whose columns are labelled by numbers or dates, which are no names: its labels.
    numbers: Labels | None = None
    #: The formula that makes the matrix from a table. The `fields` are then named for its terms.
    formula: "Formula | None" = None

    @classmethod
    def of_blocks(cls, schemas: Mapping[str, "Schema"]) -> "Schema":
        blocks = tuple(Block(name, schema) for name, schema in schemas.items())
        return cls(sum(schema.width for schema in schemas.values()), blocks=blocks)

    @property
    def by_block(self) -> dict[str, "Schema"]:
        return {block.name: block.schema for block in self.blocks}

    @property
    def block_columns(self) -> dict[str, slice]:
        """Where each of the `blocks` lies in the matrix."""
        edges = edges_of(block.schema.width for block in self.blocks)
        return dict(zip(self.by_block, map(slice, edges, edges[1:]), strict=True))

    @classmethod
    def of_table(cls, fields: Sequence[Field], ndim: int = 2) -> "Schema":
        names = tuple(name for j, field in enumerate(fields) for name in field.names(j))
        if all(field.holds == "numbers" for field in fields):
            is_named = bool(fields) and fields[0].name is not None
            return cls(len(fields), ndim, names if is_named else None)
        ndim = 2 if fields[0].length is not None else ndim
        return cls(len(names), ndim, names, fields=tuple(fields))

    @property
    def label_bytes(self) -> int:
        """About the memory that its names, levels and coordinates take."""
        if self.blocks:
            return sum(block.schema.label_bytes for block in self.blocks)
        names = _NAME_BYTES * len(self.names or ())
        levels = sum(
            len(each) * (_LEVEL_BYTES if each.dtype == object else _NUMBER_BYTES)
            for each in self.categorical.values()
        )
        return names + levels + sum(each.values.nbytes for each in self.coordinates)

    def for_tasks(self) -> "Schema":
        """Without its names and coordinates if they are large. Messages then give positions."""
        if self.label_bytes <= _MOST_SENT:
            return self
        if self.blocks:
            return Schema.of_blocks({key: own.for_tasks() for key, own in self.by_block.items()})
        return Schema(self.width, self.ndim, fields=self.fields)

    @property
    def n_inputs(self) -> int:
        """The number of columns as the user gave them."""
        return sum(b.schema.n_inputs for b in self.blocks) or len(self.fields) or self.width

    @property
    def input_widths(self) -> Indices:
        """How many columns of the matrix each of the user's stands for."""
        if self.blocks:
            return np.concatenate([block.schema.input_widths for block in self.blocks])
        return np.diff(self.starts) if self.fields else np.ones(self.width, np.intp)

    @property
    def input_names(self) -> tuple[str, ...] | None:
        if self.blocks:
            own = [(b.name,) if b.schema.ndim == 1 else b.schema.input_names for b in self.blocks]
            return tuple(self._told_apart(own)) if all(own) else None
        if not self.fields:
            return self.names
        return tuple(field.name for field in self.fields if field.name is not None) or None

    @property
    def starts(self) -> list[int]:
        """The first column of the matrix for each of the `fields`, and then its width."""
        return edges_of(field.width for field in self.fields)

    @property
    def categorical(self) -> dict[int, Levels]:
        """The levels of the `fields` that have any, by position."""
        found = {j: f.levels for j, f in enumerate(self.fields) if f.levels is not None}
        first = 0
        for own in self.by_block.values():
            found |= {first + j: levels for j, levels in own.categorical.items()}
            first += own.n_inputs
        return found

    @property
    def level_spans(self) -> list[tuple[str, int, int]]:
        """Each categorical column's name, and where its levels start and stop in the matrix."""
        if self.blocks:
            return [
                (name, span.start + start, span.start + stop)
                for key, span in self.block_columns.items()
                for name, start, stop in self.by_block[key].level_spans
            ]
        at = self.starts
        return [(self.fields[j].name or f"x{j}", at[j], at[j + 1]) for j in self.categorical]

    @property
    def spans(self) -> Spans:
        """The `level_spans` without their names."""
        return tuple((start, stop) for _, start, stop in self.level_spans)

    @property
    def slope_spans(self) -> Spans:
        """The `spans` that hold a slope for each level."""
        at = self.starts
        return tuple((at[j], at[j + 1]) for j, field in enumerate(self.fields) if field.is_slope)

    @property
    def term_columns(self) -> dict[str, slice]:
        """Where each term of the `formula` lies in the matrix."""
        found: dict[str, slice] = {}
        for field, (start, stop) in zip(self.fields, pairwise(self.starts), strict=True):
            name = str(field.name)
            found[name] = slice(found[name].start if name in found else start, stop)
        return found

    def coded_columns(self) -> tuple[Indices, Indices]:
        """A table is read with one column of codes in place of each categorical column's levels.

        This gives where each column that is read starts in the matrix, and which are the codes.
        The number of each slope is read after all of them.
        """
        places: list[int] = []
        codes = []
        for field, start in zip(self.fields, self.starts, strict=False):
            if field.levels is not None:
                codes.append(len(places))
            places.extend(range(start, start + (field.length or 1)))
        return np.array(places), np.array(codes, np.intp)

    def with_levels(self, levels: dict[int, Levels]) -> "Schema":
        fields = [
            dataclasses.replace(field, levels=levels[j]) if j in levels else field
            for j, field in enumerate(self.fields)
        ]
        return dataclasses.replace(Schema.of_table(fields, self.ndim), numbers=self.numbers)

    def positions_in(self, other: "Schema") -> Indices:
        """Where each column is in the same table with `other` levels, or −1."""
        ours, theirs = (np.append(0, each.input_widths.cumsum()) for each in (self, other))
        found = np.arange(self.width) + np.repeat((theirs - ours)[:-1], self.input_widths)
        known = other.categorical
        for j, levels in self.categorical.items():
            at = places(known[j], levels) if len(levels) else -1
            found[ours[j] : ours[j + 1]] = np.where(at < 0, -1, theirs[j] + at)
        return found

    def field(self, position: int) -> str:
        """One of the `fields` as error messages name it."""
        name = self.fields[position].name
        return named_column(position, name) if self.formula is None else f"term {quoted([name])}"

    def column(self, index: int) -> str:
        """One column as error messages name it."""
        for key, span in self.block_columns.items():
            if index < span.stop:
                own = self.by_block[key]
                block = f'block "{printable(key)}"'
                return f"{block}, {own.column(index - span.start)}" if own.ndim == 2 else block
        if self.fields:
            j = bisect_right(self.starts, index) - 1
            if j in self.categorical or self.names is None or self.formula is not None:
                return self.field(j)
            return named_column(j, self.names[index])
        if self.names is not None:
            return named_column(index, self.names[index])
        if not self.dims:
            return f"column {index:,}"
        (cell,) = self._cell_names(range(at, at + 1) for at in np.unravel_index(index, self.sizes))
        return f"column {index:,} ({printable(cell)})"

    def column_names(self, prefix: str = "x") -> Sequence[str]:
        """A name for each column of the matrix, which is made up where the input gives none."""
        if self.blocks:
            own = [(b.name,) if b.schema.ndim == 1 else b.schema.names for b in self.blocks]
            return self._told_apart(own)
        if self.names is not None:
            return self.names
        if self.dims:
            return self._cell_names(map(range, self.sizes))
        return [f"{prefix}{j}" for j in range(self.width)]

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The `column_names`, unless they would be made up from positions alone."""
        return tuple(self.column_names()) if self.names or self.dims or self.blocks else None

    def _told_apart(self, own: Sequence[Sequence[str] | None]) -> list[str]:
        """Each block's `own` names, or `block[…]` where it has none or shares one with another."""
        *others, longest = sorted((names or () for names in own), key=len)
        counts = Counter(name for names in others for name in set(names))
        counts.update({name for name in longest if name in counts})  # it may have millions
        found: list[str] = []
        for block, names in zip(self.blocks, own, strict=True):
            schema = block.schema
            if names and (schema.ndim == 1 or all(counts[name] <= 1 for name in names)):
                found += names
            else:
                found += [f"{block.name}[{each}]" for each in names or schema.column_names("")]
        return found

    def _cell_names(self, places: Iterable[range]) -> list[str]:
        """Names for the cells at these places along each of the `dims`, in C order."""
        return list(map(", ".join, product(*map(self._names_along, self.dims, places))))

    def _names_along(self, dim: str, at: range) -> list[str]:
        own = [c for c in self.coordinates if c.dims == (dim,)]
        shown = [c for c in own if c.is_level] or [c for c in own if c.name == dim]
        parts = [[f"{c.name}={v}" for v in spelled(c.values[at.start : at.stop])] for c in shown]
        return list(map(", ".join, zip(*parts, strict=True))) or [f"{dim}[{i}]" for i in at]

    def flat_coordinates(self) -> dict[str, Labels]:
        """Each of the `coordinates` with a value for every column."""
        found = {}
        for each in self.coordinates:
            dims = zip(self.dims, self.sizes, strict=True)
            shape = [size if dim in each.dims else 1 for dim, size in dims]
            found[each.name] = np.broadcast_to(each.values.reshape(shape), self.sizes).ravel()
        return found

    def check_matches(self, new: "Schema", name: str, owner: str) -> None:
        """Refuse `new`, the columns of the input `name`, unless they are those `owner` has."""
        if self.blocks and new.blocks:
            self.check_blocks(list(new.by_block), name, owner)
            for key, theirs in new.by_block.items():
                ours = self.by_block[key]
                if ours.ndim == 1 or theirs.ndim == 1:  # the block's name is its column's
                    theirs = dataclasses.replace(theirs, names=None)
                ours.check_matches(theirs, block_name(key), owner)
            return
        # A single target cannot be mixed up with another, and often goes by another name.
        if name != "y" or self.width > 1:
            self.check_names(new, name, owner)
        self._check_dimensions(new, name, owner)
        self._check_fields(new, name, owner)
        if not self.categorical and new.width != self.width:
            kind = "features" if name != "y" else "columns"
            raise ValueError(
                f"{name} has {new.width} {kind}, but {owner} is expecting "
                f"{self.width} {kind} as input."
            )

    def check_names(self, new: "Schema", name: str, owner: str) -> None:
        ours = self.input_names
        theirs = new.input_names
        if ours and theirs and ours != theirs:
            describe = _as_scikit_learn_lists if name == "X" else _in_a_line
            change = describe(sorted({*theirs} - {*ours}), sorted({*ours} - {*theirs}))
            raise ValueError(f"The columns of {name} are not those of {owner}. {change}")

    def lost_names(self, new: "Schema") -> str | None:
        """X, or its first block, if that had names for its columns and has none in `new`."""
        if not (self.blocks and new.blocks):
            return "X" if self.input_names and not new.input_names else None
        for key, ours in self.by_block.items():
            if ours.ndim == 2 and ours.lost_names(new.by_block[key]):
                return block_name(key)
        return None

    def check_blocks(self, given: Sequence[str], name: str, owner: str) -> None:
        """Refuse the names of other `blocks`. Their order does not matter."""
        known = list(self.by_block)
        unseen = [key for key in given if key not in known]
        absent = [key for key in known if key not in given]
        if unseen or absent:
            raise ValueError(
                f"The blocks of {name} are not those of {owner}. {_in_a_line(unseen, absent)} "
                f"Pass {quoted(known)}."
            )

    def merged(self, other: "Schema", name: str) -> "Schema":
        """The columns of two summaries that are being merged."""
        if self is other or self.formula is not None:  # whose summaries are all of one fit
            return self
        refusal = f"Summaries with different columns of {name} cannot be merged."
        second = f"{name} of the second summary"
        if self.blocks and other.blocks:
            ours = self.by_block
            theirs = other.by_block
            if list(ours) != list(theirs):
                self.check_blocks(list(theirs), second, "the first")
                raise ValueError(f"{refusal} The second has its blocks in another order.")
            return Schema.of_blocks({k: ours[k].merged(theirs[k], block_name(k)) for k in ours})
        self.check_names(other, second, "the first")
        self._check_dimensions(other, second, "the first")
        self._check_fields(other, second, "the first")
        if self.categorical:
            new = other.categorical
            return self.with_levels(
                {j: union(self.field(j), each, new[j]) for j, each in self.categorical.items()}
            )
        if self.width != other.width:
            raise ValueError(
                f"{refusal} The first has {self.width:,} and the second {other.width:,}."
            )
        if self.blocks or other.blocks:
            return self if self.blocks else other
        labelled = self if self.dims else other
        # All that either knows, so that the order of a sum does not decide what it refuses.
        coordinates = {c.name: c for c in (*other.coordinates, *self.coordinates)}
        return dataclasses.replace(
            labelled,
            ndim=max(self.ndim, other.ndim),
            names=self.names or other.names,
            coordinates=tuple(c for c in coordinates.values() if set(c.dims) <= {*labelled.dims}),
            title=self.title or other.title,
            fields=self.fields or other.fields,
        )

    def _check_fields(self, new: "Schema", name: str, owner: str) -> None:
        """Refuse a column that holds another kind of thing."""
        has_levels = self.categorical or new.categorical
        if self.blocks or new.blocks:
            if has_levels:
                raise ValueError(
                    f"Only one of {name} and {owner} has a dict of blocks. With categorical "
                    "columns, pass X in the same form each time."
                )
        elif self.n_inputs == new.n_inputs:
            pairs = zip_longest(self.fields, new.fields, fillvalue=Field(None))
            for j, (ours, theirs) in enumerate(pairs):
                if ours.holds != theirs.holds:
                    raise ValueError(
                        f"{name}, {named_column(j, ours.name or theirs.name)}, holds "
                        f"{theirs.holds}, where {owner} has {ours.holds}. Pass a table or a "
                        "dataframe whose columns are of the same kinds."
                    )
        elif has_levels:
            raise ValueError(
                f"{name} has {new.n_inputs:,} columns, {len(new.categorical):,} of them "
                f"categorical, but {owner} has {self.n_inputs:,} and {len(self.categorical):,}. "
                "Pass a table or a dataframe with the same columns, and do not encode them."
            )

    def _check_dimensions(self, new: "Schema", name: str, owner: str) -> None:
        if _is_reordering(self.numbers, new.numbers):
            raise ValueError(
                f"{name} has the numbered columns of {owner} in another order. Put them in the "
                f"order {quoted(np.asarray(self.numbers))}."
            )
        if not (self.dims and new.dims):
            return
        if self.sizes != new.sizes or not all(map(same_dimension, self.dims, new.dims)):
            reordered = sorted(self.dims) == sorted(new.dims) and self.dims != new.dims
            raise ValueError(
                f"{name} has the dimensions {new._outline()} after its first, but {owner} has "
                f"{self._outline()}. "
                + ("Transpose it." if reordered else "Select or rename to make them agree.")
            )
        for known, given in product(self.coordinates, new.coordinates):
            if known.name == given.name:
                known.check_matches(given, name, owner)

    def _outline(self) -> str:
        sizes = (f"{dim}: {size:,}" for dim, size in zip(self.dims, self.sizes, strict=True))
        return printable(f"({', '.join(sizes)})")


def block_name(key: str) -> str:
    """One block of X as error messages name it."""
    return f'X["{printable(key)}"]'


def named_column(position: int, name: str | None) -> str:
    return f"column {position:,}" + ("" if name is None else f' ("{printable(name)}")')


def same_dimension(a: str, b: str) -> bool:
    """Whether two names can be of one dimension. xarray makes up `dim_0` where none is given."""
    return a == b or any(re.fullmatch(r"dim_\d+", name) for name in (a, b))


def first_difference(a: Labels, b: Labels) -> int | None:
    """Where two vectors of labels first differ by more than the rounding of their dtypes."""
    kinds = {a.dtype.kind, b.dtype.kind}
    if "f" in kinds and kinds <= set("iuf"):
        coarser = min(each.dtype for each in (a, b) if each.dtype.kind == "f")
        a = a.astype(coarser)
        b = b.astype(coarser)
        # Grids made by arange and by linspace differ in the last digits of a float64.
        slack = 1e-13 * np.abs(a[np.isfinite(a)]).max(initial=0)
        same = np.isclose(a, b, rtol=0, atol=slack, equal_nan=True)
    elif len(kinds) == 1 or kinds <= set("biu"):
        same = (a == b) | ((a != a) & (b != b))
    else:
        same = a.astype(str) == b.astype(str)
    return None if same.all() else int(np.argmin(same))


def _is_reordering(a: Labels | None, b: Labels | None) -> bool:
    if a is None or b is None or a.shape != b.shape or first_difference(a, b) is None:
        return False
    return first_difference(np.sort(a), np.sort(b)) is None


def _in_a_line(unseen: list[str], absent: list[str]) -> str:
    problems = [f"{verb} {quoted(n)}" for verb, n in (("adds", unseen), ("lacks", absent)) if n]
    return f"It {' and '.join(problems) or 'has them in another order'}."


def _as_scikit_learn_lists(unseen: list[str], absent: list[str]) -> str:
    """The wording that scikit-learn's estimator checks require, letter for letter."""
    lines = ["The feature names should match those that were passed during fit."]
    headings = ("unseen at fit time", "seen at fit time, yet now missing")
    for heading, names in zip(headings, (unseen, absent), strict=True):
        if names:
            lines.append(f"Feature names {heading}:")
            lines += [f"- {printable(each)}" for each in names[:5]]
            if len(names) > 5:
                lines.append(f"- and {len(names) - 5:,} more")
    if not (unseen or absent):
        lines.append("Feature names must be in the same order as they were in fit.")
    return "\n".join([*lines, "Select the columns with X[model.feature_names_in_]."])
