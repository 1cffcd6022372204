"""A report as text for a terminal, and as HTML for a notebook."""

import textwrap
import unicodedata
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

_LINE = 88

# Colours are inherited or translucent, so that light and dark themes both work.
_STYLE = """
.dridge-report { font: 14px/1.45 system-ui, sans-serif; max-width: 52em; }
.dridge-report h4 { font-size: 1em; margin: 1.1em 0 .3em; }
.dridge-report p { margin: .3em 0; }
.dridge-report .faint { opacity: .7; }
.dridge-report table { border-collapse: collapse; margin: .4em 0; font-size: inherit;
  font-variant-numeric: tabular-nums; }
.dridge-report th, .dridge-report td { padding: .15em .8em; text-align: right; }
.dridge-report tbody th { text-align: left; font-weight: normal; unicode-bidi: isolate; }
.dridge-report thead { border-bottom: 1px solid #8888; }
.dridge-report tbody tr:nth-child(odd) { background: #8881; }
.dridge-report ul { margin: 0; padding-left: 1.3em; }
"""


class ReportTable(NamedTuple):
    """The first cell of a row names it, and the others are figures."""

    title: str
    header: list[str]  #: empty for none
    rows: list[list[str]]
    footer: list[str]  #: sentences


@dataclass(frozen=True, eq=False)
class Report:
    """The result of `dridge.report`. Print it, or let a notebook show it."""

    _title: str
    _subtitle: str
    _tables: list[ReportTable]
    _notes: list[str]

    def __repr__(self) -> str:
        blocks = [f"{self._title}: {self._subtitle}", *map(_text_table, self._tables)]
        if self._notes:
            wrapper = textwrap.TextWrapper(_LINE, "  - ", "    ", break_on_hyphens=False)
            blocks.append("\n".join(["Notes", *map(wrapper.fill, self._notes)]))
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        subtitle = escape(self._subtitle)
        tables = "".join(map(_html_table, self._tables))
        notes = _elements("li", self._notes)
        # The two "ignore" classes keep a notebook from setting a name with dollars as mathematics.
        return (
            f'<div class="dridge-report tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>'
            f'<p><b>{escape(self._title)}</b> <span class="faint">{subtitle}</span></p>{tables}'
            + (f"<h4>Notes</h4><ul>{notes}</ul></div>" if notes else "</div>")
        )


def _width(text: str) -> int:
    """The cells of a terminal that `text` takes."""
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.combining(c) > 0 for c in text)


def _text_table(table: ReportTable) -> str:
    rows = [table.header, *table.rows] if table.header else table.rows
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = [table.title] if table.title else []
    for row in rows:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        figures = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        lines.append("  ".join(["", row[0] + gaps[0], *figures]).rstrip())
    if table.footer:
        lines.append("  " + " ".join(table.footer))
    return "\n".join(lines)


def _elements(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _html_table(table: ReportTable) -> str:
    title = f"<h4>{escape(table.title)}</h4>" if table.title else ""
    header = "".join(f'<th scope="col">{escape(cell)}</th>' for cell in table.header)
    head = f"<thead><tr>{header}</tr></thead>" if header else ""
    rows = "".join(
        f'<tr><th scope="row">{escape(name)}</th>{_elements("td", figures)}</tr>'
        for name, *figures in table.rows
    )
    footer = f'<p class="faint">{escape(" ".join(table.footer))}</p>' if table.footer else ""
    return f"{title}<table>{head}<tbody>{rows}</tbody></table>{footer}"
