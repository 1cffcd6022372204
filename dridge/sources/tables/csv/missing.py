"""Which cells are missing. Spaces around a cell never count."""

import dataclasses
from functools import cached_property

from dridge.sources.tables.csv.spellings import is_plain_number

_ANYWHERE = ("", "#N/A", r"\N", "<NA>")
#: Among text, these may be missing or a level, as NA is for Namibia. In quotes they are text.
DOUBTFUL = ("NA", "N/A", "n/a", "NULL", "null", "NaN", "nan")
AMONG_NUMBERS = (*_ANYWHERE, *DOUBTFUL, ".")


@dataclasses.dataclass(frozen=True)
class Missing:
    na_values: tuple[str, ...]
    keep_default_na: bool

    @cached_property
    def among_numbers(self) -> tuple[str, ...]:
        return (*AMONG_NUMBERS, *self.na_values)

    @cached_property
    def codes(self) -> list[float]:
        """Numbers that are missing, however they are spelled."""
        return [float(word.replace(",", ".")) for word in self.na_values if is_plain_number(word)]

    @cached_property
    def among_text(self) -> tuple[str, ...]:
        """Whether they are quoted or not."""
        named = [word for word in self.na_values if word not in DOUBTFUL]
        as_floats = [f"{code}".replace(".", mark) for code in self.codes for mark in ".,"]
        return (*_ANYWHERE, *named, *as_floats)

    def if_bare(self, quotes_its_text: bool) -> list[str]:
        """The doubtful words that are missing where they have no quotes."""
        if quotes_its_text and self.keep_default_na:
            return list(DOUBTFUL)
        return [word for word in DOUBTFUL if word in self.na_values]
