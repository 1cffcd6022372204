"""What the columns of an input are, kept with a summary or a model to check later input against."""

import dataclasses
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise, product
from typing import TYPE_CHECKING

import numpy as np

from dridge.columns.fields import Field, Levels, places, spelled, union
from dridge.core.arrays import Indices, Labels, Spans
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
    #: Of a frame whose columns are labelled by numbers or dates, which are no names: those.
    numbers: Labels | None = None
    #: What makes them of a table's columns. The `fields` are then named for its terms.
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
        starts = [0, *accumulate(block.schema.width for block in self.blocks)]
        return {
            name: slice(*ends) for name, ends in zip(self.by_block, pairwise(starts), strict=True)
        }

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
        """The columns as the user gave them."""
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
        return np.cumsum([0, *(field.width for field in self.fields)]).tolist()

    @property
    def categorical(self) -> dict[int, Levels]:
        """The levels of the `fields` that have any, by position."""
        if self.blocks:
            schemas = self.by_block.values()
            firsts = zip(
                accumulate((each.n_inputs for each in schemas), initial=0), schemas, strict=False
            )
            return {at + j: each for at, own in firsts for j, each in own.categorical.items()}
        return {j: f.levels for j, f in enumerate(self.fields) if f.levels is not None}

    @property
    def level_spans(self) -> list[tuple[str, int, int]]:
        """Each categorical column's name, and where its levels start and stop in the matrix."""
        if self.blocks:
            return [
                (name, span.start + start, span.start + stop)
                for block, span in zip(self.blocks, self.block_columns.values(), strict=True)
                for name, start, stop in block.schema.level_spans
            ]
        at = self.starts
        return [(self.fields[j].name or f"x{j}", at[j], at[j + 1]) for j in self.categorical]

    @property
    def spans(self) -> Spans:
        """The `level_spans` without their names."""
        return tuple((start, stop) for _, start, stop in self.level_spans)

    @property
    def slope_spans(self) -> Spans:
        """Those of the `spans` that hold a slope for each level."""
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
        """Of the table with codes for its categories: where each column starts in the matrix, and
        which columns are the codes. After all of those it has the number of each slope."""
        starts = self.starts
        counts = [1 if field.levels is not None else field.width for field in self.fields]
        places = np.concatenate([a + np.arange(n) for a, n in zip(starts, counts, strict=False)])
        return places, np.searchsorted(places, [starts[j] for j in self.categorical])

    def with_levels(self, levels: dict[int, Levels]) -> "Schema":
        fields = [
            dataclasses.replace(field, levels=levels[j]) if j in levels else field
            for j, field in enumerate(self.fields)
        ]
        return dataclasses.replace(Schema.of_table(fields, self.ndim), numbers=self.numbers)

    def positions_in(self, other: "Schema") -> Indices:
        """Where each column is in the same table with `other` levels, or −1."""
        found = []
        for block, twin, span in zip(
            self.blocks, other.blocks, other.block_columns.values(), strict=True
        ):
            own = block.schema
            at = own.positions_in(twin.schema) if own.fields else np.arange(own.width)
            found.append(np.where(at < 0, -1, span.start + at))
        for ours, theirs, start in zip(self.fields, other.fields, other.starts, strict=False):
            at = np.arange(ours.width)
            if ours.levels is not None and theirs.levels is not None:
                at = places(theirs.levels, ours.levels) if len(ours.levels) else np.array([-1])
            found.append(np.where(at < 0, -1, start + at))
        return np.concatenate(found)

    def field(self, position: int) -> str:
        """One of the `fields` as error messages name it."""
        name = self.fields[position].name
        return named_column(position, name) if self.formula is None else f"term {quoted([name])}"

    def column(self, index: int) -> str:
        """One column as error messages name it."""
        for (name, span), block in zip(self.block_columns.items(), self.blocks, strict=True):
            if index < span.stop:
                own = (
                    f", {block.schema.column(index - span.start)}" if block.schema.ndim == 2 else ""
                )
                return f'block "{printable(name)}"{own}'
        if self.fields:
            j = int(np.searchsorted(self.starts, index, "right")) - 1
            if j in self.categorical or self.names is None or self.formula is not None:
                return self.field(j)
            return named_column(j, self.names[index])
        if self.names is not None:
            return named_column(index, self.names[index])
        return f"column {index:,}" + (f" ({printable(self._place(index))})" if self.dims else "")

    def column_names(self, prefix: str = "x") -> Sequence[str]:
        """A name for each column of the matrix, which is made up where the input gives none."""
        if self.blocks:
            own = [(b.name,) if b.schema.ndim == 1 else b.schema.names for b in self.blocks]
            return self._told_apart(own)
        if self.names is not None:
            return self.names
        return self._places() if self.dims else [f"{prefix}{j}" for j in range(self.width)]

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

    def _along(self, dim: str, at: range) -> list[str]:
        """Names for these places along one dimension."""
        own = [c for c in self.coordinates if c.dims == (dim,)]
        shown = [c for c in own if c.is_level] or [c for c in own if c.name == dim]
        parts = [[f"{c.name}={v}" for v in spelled(c.values[at.start : at.stop])] for c in shown]
        return list(map(", ".join, zip(*parts, strict=True))) or [f"{dim}[{i}]" for i in at]

    def _places(self) -> list[str]:
        return list(map(", ".join, product(*map(self._along, self.dims, map(range, self.sizes)))))

    def _place(self, index: int) -> str:
        cell = zip(self.dims, np.unravel_index(index, self.sizes), strict=True)
        return ", ".join(self._along(dim, range(at, at + 1))[0] for dim, at in cell)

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
                    theirs = dataclasses.replace(
                        theirs, names=ours.names if ours.width == 1 else None
                    )
                ours.check_matches(theirs, block_name(key), owner)
            return
        # A single target cannot be mixed up with another, and often goes by another name.
        if name != "y" or self.width > 1:
            self.check_names(new, name, owner)
        self._check_dimensions(new, name, owner)
        if not self._check_fields(new, name, owner) and new.width != self.width:
            kind = "features" if name != "y" else "columns"
            raise ValueError(
                f"{name} has {new.width} {kind}, but {owner} is expecting "
                f"{self.width} {kind} as input."
            )

    def check_names(self, new: "Schema", name: str, owner: str) -> None:
        change = self._renamed(new)
        if change:
            detail = _as_scikit_learn_lists(*change) if name == "X" else f" {_in_a_line(*change)}"
            raise ValueError(f"The columns of {name} are not those of {owner}.{detail}")

    def lost_names(self, new: "Schema") -> str | None:
        """X, or its first block, if that had names for its columns and has none in `new`."""
        pairs = {"X": (self, new)}
        if self.blocks and new.blocks:
            wide = {k: each for k, each in self.by_block.items() if each.ndim == 2}
            pairs = {block_name(key): (each, new.by_block[key]) for key, each in wide.items()}
        return next((k for k, (a, b) in pairs.items() if a.input_names and not b.input_names), None)

    def check_blocks(self, given: Sequence[str], name: str, owner: str) -> None:
        """Refuse the names of other `blocks`. Their order does not matter."""
        unseen = [k for k in given if k not in self.by_block]
        absent = [k for k in self.by_block if k not in given]
        if unseen or absent:
            raise ValueError(
                f"The blocks of {name} are not those of {owner}. {_in_a_line(unseen, absent)} "
                f"Pass {quoted(list(self.by_block))}."
            )

    def merged(self, other: "Schema", name: str) -> "Schema":
        """The columns of two summaries that are being merged."""
        if self is other or self.formula is not None:  # whose summaries are all of one fit
            return self
        refusal = f"Summaries with different columns of {name} cannot be merged."
        if self.blocks and other.blocks:
            self.check_blocks(list(other.by_block), "the second summary", "the first")
            if list(self.by_block) != list(other.by_block):
                raise ValueError(f"{refusal} The second has its blocks in another order.")
            pairs = zip(self.by_block.items(), other.by_block.values(), strict=True)
            return Schema.of_blocks({k: a.merged(b, block_name(k)) for (k, a), b in pairs})
        change = self._renamed(other)
        if change:
            raise ValueError(f"{refusal} {_in_a_line(*change, subject='The second')}")
        self._check_dimensions(other, f"{name} of the second summary", "the first")
        if self._check_fields(other, f"{name} of the second summary", "the first"):
            theirs = other.categorical
            return self.with_levels(
                {j: union(self.field(j), each, theirs[j]) for j, each in self.categorical.items()}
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

    def _renamed(self, new: "Schema") -> tuple[list[str], list[str]] | None:
        """The names that `new` adds and those it lacks, or None if the names agree."""
        ours = self.input_names
        theirs = new.input_names
        if ours is None or theirs is None or ours == theirs:
            return None
        return sorted({*theirs} - {*ours}), sorted({*ours} - {*theirs})

    def _check_fields(self, new: "Schema", name: str, owner: str) -> bool:
        """Refuse a column that holds another kind of thing. Says if both have categories."""
        if (self.blocks or new.blocks) and (self.categorical or new.categorical):
            raise ValueError(
                f"Only one of {name} and {owner} has a dict of blocks. With categorical columns, "
                "pass X in the same form each time."
            )
        if self.blocks or new.blocks:
            return False
        if (self.fields or new.fields) and self.n_inputs == new.n_inputs:
            plain = (Field(None),) * self.n_inputs
            pairs = zip(self.fields or plain, new.fields or plain, strict=True)
            for j, (ours, theirs) in enumerate(pairs):
                if ours.holds != theirs.holds:
                    raise ValueError(
                        f"{name}, {named_column(j, ours.name or theirs.name)}, holds "
                        f"{theirs.holds}, where {owner} has {ours.holds}. Pass a table or a "
                        "dataframe whose columns are of the same kinds."
                    )
        elif self.categorical or new.categorical:
            raise ValueError(
                f"{name} has {new.n_inputs:,} columns, {len(new.categorical):,} of them "
                f"categorical, but {owner} has {self.n_inputs:,} and {len(self.categorical):,}. "
                "Pass a table or a dataframe with the same columns, and do not encode them."
            )
        return bool(self.categorical)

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
        known = {each.name: each for each in self.coordinates}
        for given in new.coordinates:
            change = _moved(known[given.name], given, owner) if given.name in known else None
            if change:
                raise ValueError(f'The coordinate "{printable(given.name)}" of {name} {change}')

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
        a, b = (each.astype(_coarser(a.dtype, b.dtype)) for each in (a, b))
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


def _coarser(*dtypes: np.dtype[np.generic]) -> np.dtype[np.generic]:
    return min((each for each in dtypes if each.kind == "f"), key=lambda each: each.itemsize)


def _moved(known: Coordinate, given: Coordinate, owner: str) -> str | None:
    """The end of a sentence on how `given` differs from `known`, if it does."""
    if known.values.shape != given.values.shape:
        return f"has shape {given.values.shape}, but {owner} has {known.values.shape}."
    old = known.values.ravel()
    new = given.values.ravel()
    if known.name == LEAST_PLOIDY:
        new = np.where((old == NO_PLOIDY) | (new == NO_PLOIDY), old, new)
    at = first_difference(old, new)
    if at is None:
        return None
    found = f"is {printable(new[at])} at position {at:,}, where {owner} has {printable(old[at])}. "
    if known.name == LEAST_PLOIDY:
        return found + (
            "A haploid call counts 0 or 1 in VCF, but 0 or 2 in PLINK's files and in stores made "
            "from them. Convert the genotypes as those were converted, or fit again without such "
            "variants, which dridge.select(genotypes, columns=mask) leaves out."
        )
    if known.name in ("allele", "other_allele"):
        return found + (
            "Write the genotypes with the same two alleles, in the same order; or fit again "
            "without such variants, which dridge.select(genotypes, columns=mask) leaves out."
        )
    return found + (
        "The labels are the same but their order differs: reorder them with sortby or sel."
        if _is_reordering(old, new)
        else "Select or interpolate it to the same labels."
    )


def _in_a_line(unseen: list[str], absent: list[str], subject: str = "It") -> str:
    problems = [f"{verb} {quoted(n)}" for verb, n in (("adds", unseen), ("lacks", absent)) if n]
    return f"{subject} {' and '.join(problems) or 'has them in another order'}."


def _as_scikit_learn_lists(unseen: list[str], absent: list[str]) -> str:
    """The wording that scikit-learn's estimator checks require, letter for letter."""
    lines = [" The feature names should match those that were passed during fit."]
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
