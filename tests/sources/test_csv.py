"""CSV as people save it gives the clean file's fit, or a message with a remedy that works."""

import bz2
import csv
import gzip
import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dridge
from tests import truth
from tests.rents import assert_fit_of, fitted, rents, saved, with_cell
from tests.truth import assert_close

ROWS, MANY = rents(), rents(12_000)
CLEAN = ROWS.to_csv(index=False)
LINES = CLEAN.splitlines(keepends=True)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def as_csv(rows, **options):
    return rows.to_csv(**{"index": False, **options})


def grouped(rows, thousands, decimal=".", sep=","):
    marks = str.maketrans({",": thousands, ".": decimal})
    typed = {name: [f"{v:,}".translate(marks) for v in rows[name]] for name in ("area", "rent")}
    return as_csv(rows.assign(**typed), sep=sep)


def as_r(rows, sep):
    """R's write.table leaves the header one cell short."""
    labelled = rows.set_axis([str(i + 1) for i in range(len(rows))])
    return labelled.to_csv(sep=sep, index_label=False, quoting=csv.QUOTE_NONNUMERIC)


def with_mixed_ends(rows):
    ends = ["\n", "\r\n", "\r"]
    return "".join(line + ends[i % 3] for i, line in enumerate(as_csv(rows).splitlines()))


FORMS = {
    "plain": as_csv,
    "semicolons": lambda rows: as_csv(rows, sep=";"),
    "tabs": lambda rows: as_csv(rows, sep="\t"),
    "bars": lambda rows: as_csv(rows, sep="|"),
    "spaces": lambda rows: as_csv(rows, sep=" "),
    "aligned": lambda rows: rows.to_string(index=False),
    "space after each comma": lambda rows: as_csv(rows).replace(",", ", "),
    "space before quotes": lambda rows: as_csv(rows, quoting=1).replace(",", ", "),
    "all quoted": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL),
    "Excel": lambda rows: as_csv(rows, lineterminator="\r\n").encode("cp1252"),
    "Excel, German": lambda rows: as_csv(rows, sep=";", decimal=",").encode("utf-8-sig"),
    "Excel, Unicode": lambda rows: as_csv(rows, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda rows: as_csv(rows).encode("utf-16-le"),
    "sep line": lambda rows: "sep=;\n" + as_csv(rows, sep=";"),
    "empty last columns": lambda rows: as_csv(rows).replace("\n", ",,\n"),
    "rows end in a comma": lambda rows: as_csv(rows).replace("\n", ",\n").replace("t,\n", "t\n"),
    "header ends in a comma": lambda rows: as_csv(rows).replace("\n", ",\n", 1),
    "old Mac": lambda rows: as_csv(rows, lineterminator="\r"),
    "mixed line ends": with_mixed_ends,
    "no last line end": lambda rows: as_csv(rows).rstrip(),
    "blank lines at the ends": lambda rows: f"\n{as_csv(rows)}\n\n",
    "quoted decimal commas": lambda rows: as_csv(rows, decimal=","),
    "thousands commas": lambda rows: grouped(rows, ","),
    "thousands points": lambda rows: grouped(rows, ".", ",", ";"),
    "thousands spaces": lambda rows: grouped(rows, "\u00a0", ",", ";"),
    "thousands apostrophes": lambda rows: grouped(rows, "'", ".", ";"),
    "integers as 01": lambda rows: as_csv(rows.assign(rooms=rows.rooms.map("{:02}".format))),
    "signs": lambda rows: as_csv(rows.assign(rooms=rows.rooms.map("{:+}".format))),
    "three decimals": lambda rows: as_csv(rows, float_format="%.3f"),
    "pandas' index": lambda rows: rows.to_csv(),
    "pandas' index, saved again": lambda rows: rows.rename_axis("Unnamed: 0").to_csv(),
    "R's write.csv": lambda rows: rows.to_csv(quoting=csv.QUOTE_NONNUMERIC),
    "R's write.table": lambda rows: as_r(rows, " "),
    "R's write.table, commas": lambda rows: as_r(rows, ","),
}


@pytest.mark.each_once
@pytest.mark.parametrize("rows", [ROWS, MANY], ids=["short", "long"])
@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_file_needs_no_option(form, rows, tmp_path):
    assert_fit_of(rows, fitted(saved(FORMS[form](rows), tmp_path)))


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("rows.CSV", bytes),
        ("cohort.pheno", bytes),
        ("rows.csv.gz", lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:])),
        ("rows.tsv.bz2", bz2.compress),
        ("rows.txt.zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_names_and_compressions(name, compress, tmp_path):
    assert_fit_of(ROWS, fitted(saved(compress(CLEAN.encode("utf-16")), tmp_path, name)))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(encoding, tmp_path):
    rows = with_cell(rents(40_000).replace("Zürich", "Biel"), "town", "Genève", 39_000)
    assert_fit_of(rows, fitted(saved(as_csv(rows).encode(encoding), tmp_path)))


@pytest.mark.parametrize(
    ("content", "counted"),
    [
        ("Rents in 2024\n\n" + CLEAN, 'the 1 line above the header, from "Rents in 2024"'),
        ("Rents,,,\nExported,2024,,\n,,,\n" + CLEAN, "the 2 lines above the header"),
        ("# made by hand, in 2024\n" + CLEAN, "the 1 line above the header"),
        ("Place,Size,,Price\n" + CLEAN, "the 1 line above the header"),
        ("".join([*LINES[:9], "\n", "  \n", *LINES[9:]]), "2 lines with no value"),
        ("# a note\n" * 99 + CLEAN, "the 99 lines above the header"),
        (ROWS.to_csv(sep="\t", index_label=False), "the first cell of each row"),
        (CLEAN + ",,,\n" * 3, "3 lines with no value"),
    ],
    ids=range(8),
)
def test_lines_that_are_left_out_are_counted(content, counted, tmp_path):
    with pytest.warns(UserWarning, match=re.escape(counted) + '.* in ".*rows.csv"'):
        assert_fit_of(ROWS, fitted(saved(content, tmp_path)))


def test_columns_without_a_name_can_still_be_picked(tmp_path):
    rows = ROWS.assign(**{"": "a note"}).set_axis([f"flat {i}" for i in range(60)])
    t = dridge.table(saved(rows.to_csv(), tmp_path))
    assert t.columns == list(ROWS)
    with pytest.warns(UserWarning, match='under no name of their own, in "column5"'):
        assert list(np.asarray(t["column0"])) == list(rows.index)


@pytest.mark.each_once
@pytest.mark.parametrize("row", [4, 11_000])
@pytest.mark.parametrize("word", ["", " ", "NA", "N/A", "#N/A", "NULL", "\\N", "."])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_words_for_a_missing_number(word, row, quoting, tmp_path):
    rows = with_cell(with_cell(MANY, "area", word, row), "rooms", word, row + 1)
    model = fitted(saved(as_csv(rows, quoting=quoting), tmp_path), "drop")
    assert_fit_of(MANY.drop([row, row + 1]), model)


def test_a_row_of_such_words_is_still_a_row(tmp_path):
    t = dridge.table(saved("a,b\n" + "1.5,7\n" * 20_000 + "NA,NA\n2,3\n", tmp_path))
    assert_close(np.nan_to_num(np.asarray(t)[-3:], nan=-1), [[1.5, 7], [-1, -1], [2, 3]])


def test_a_blank_line_of_one_column_is_a_missing_value(tmp_path):
    values = np.asarray(dridge.table(saved("sale price\n1.5\n\n2\n\n", tmp_path))["sale price"])
    np.testing.assert_array_equal(values, [1.5, np.nan, 2, np.nan])


@pytest.mark.parametrize("code", ["-999", '"-999"', " -999.0"])
def test_na_values_adds_to_the_other_words(code, tmp_path):
    rows = with_cell(with_cell(MANY, "area", "CODE", 9000), "area", "NA", 5)
    content = as_csv(with_cell(rows, "town", "", 7)).replace("CODE", code)
    model = fitted(saved(content, tmp_path), "drop", na_values="-999")
    assert_fit_of(MANY.drop([5, 7, 9000]), model)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x, g\n1, NA\n2, a\n3,NA \n", {"na_values": "NA"}, [None, "a", None]),
        ('"x","g"\n1,"unknown"\n2,NA\n3,"a"\n', {"na_values": "unknown"}, [None, None, "a"]),
        ("x,g\n1,-999.0\n2,1.0\n", {"na_values": "-999"}, [None, "1.0"]),
        ('"","g"\n"1","a"\n"2",NA\n"3","NA"\n', {}, ["a", None, "NA"]),
        ('"x","g"\n"1","a"\n"2","NA"\n', {"na_values": "NA"}, ["a", None]),
        ('x,g\n1,"NA"\n2,a\n', {}, ["NA", "a"]),
        ("x,g\n1,NA\n2,-\n3,a\n", {"na_values": "-", "keep_default_na": False}, ["NA", None, "a"]),
        ("x\tg\n1\t\\N\n2\ta\\\\N\n", {"escapechar": "\\"}, [None, "a\\N"]),
        ('x,g\n1, "a, b"\n2, "c"\n', {}, ["a, b", "c"]),
        ("x;g\n1;0,5\n2;1.000\n", {}, ["0.5", "1000"]),
        ("g\nclass 1\nclass 2\n", {}, ["class 1", "class 2"]),
        ("g\nAction|Drama\nComedy|Drama\nDrama\n", {}, ["Action|Drama", "Comedy|Drama", "Drama"]),
        ("g\n1,5\n2,25\n", {"decimal": ","}, ["1.5", "2.25"]),
        ('"g"\n"1" "a b"\n"2" NA\n', {}, ["a b", None]),
        ('"x" "g"\n"r1" NA NA\n"r2" 2.5 3\n', {}, [None, "3"]),
        ('"x"\t"g"\n"r1"\t"a"\t"b"\n"r2"\t"c"\t"d"\n', {}, ["b", "d"]),
        ("# x g\n1.5e+00 2\n2.5e+00 3\n", {}, ["2", "3"]),
    ],
    ids=range(17),
)
def test_the_cells_of_small_files(content, options, expected, tmp_path):
    t = dridge.table(saved(content, tmp_path), categorical="g", **options)
    assert pa.table(t["g"])["g"].to_pylist() == expected


@pytest.mark.parametrize(
    ("quoting", "options"), [(csv.QUOTE_NONNUMERIC, {}), (csv.QUOTE_MINIMAL, {"na_values": "NA"})]
)
def test_a_quoted_na_is_a_level_and_a_bare_one_is_missing(quoting, options, tmp_path):
    content = as_csv(with_cell(with_cell(ROWS, "town", "BARE"), "town", "KEPT", 9), quoting=quoting)
    content = re.sub('"?KEPT"?', '"NA"', re.sub('"?BARE"?', "NA", content))
    model = fitted(saved(content, tmp_path), "drop", **options)
    assert_fit_of(with_cell(ROWS, "town", "NA", 9).drop(4), model)


@pytest.mark.parametrize(
    "towns", [("'s-Hertogenbosch", "Forli'"), ('5" Ave', 'a "b"'), ("#3", "no")]
)
def test_text_that_looks_like_syntax(towns, tmp_path):
    rows = with_cell(with_cell(MANY, "town", towns[0], 10), "town", towns[1], 9000)
    content = as_csv(rows, quoting=csv.QUOTE_NONE, quotechar="~")
    assert_fit_of(rows, fitted(saved(content, tmp_path)))


WHOLE = ROWS.assign(area=ROWS.area.round().astype(int), rent=ROWS.rent.round().astype(int))
SORTED = MANY.assign(rent=MANY.rent.round().astype(int) // 2).sort_values("rent")
NAMIBIA = with_cell(ROWS, "town", "NA")
QUOTES = with_cell(with_cell(ROWS, "town", '"Bern', 10), "town", 'Sion"', 40)
ESCAPED = with_cell(ROWS, "town", 'a "b", c')
RUSSIAN = ROWS.replace("Zürich", "Москва")
TOTALS = f"{ROWS.area.sum():.1f},,{ROWS.rent.sum():.0f}\n"
#: The file, what its message says, the option that the message names, and the rows that gives.
AMBIGUOUS = {
    "1.200": (grouped(WHOLE, ".", sep=";"), r'line \d+ of .* has "1\.', {"thousands": "."}, WHOLE),
    "1,200": (grouped(WHOLE, ","), r'line \d+ of .* has "1,', {"thousands": ","}, WHOLE),
    "late 1.200": (
        as_csv(SORTED.assign(rent=[f"{v:,}".replace(",", ".") for v in SORTED.rent])),
        f"line {(SORTED.rent < 1000).sum() + 2:,} of",
        {"thousands": "."},
        SORTED,
    ),
    "totals": (f"{CLEAN}Total,{TOTALS}", 'Line 62 .* it has "Total"', {"skipfooter": 1}, ROWS),
    "bare totals": (f"{CLEAN},{TOTALS}", '"area" is the sum', {"skipfooter": 1}, ROWS),
    "a town called Total": (
        as_csv(with_cell(ROWS, "town", "Total", 59)),
        "row of totals",
        {"check_totals": False},
        with_cell(ROWS, "town", "Total", 59),
    ),
    "totals and a note": (
        f"{CLEAN}Total,{TOTALS}Source: us,,,\n",
        "Line 62 .* totals",
        {"skipfooter": 2},
        ROWS,
    ),
    "apostrophes": (
        as_csv(with_cell(ROWS, "town", "a, b"), quotechar="'"),
        "Line 6 has 5 cells",
        {"quotechar": "'"},
        with_cell(ROWS, "town", "a, b"),
    ),
    "footer": (CLEAN + "Source: us\n\n", "Line 62 has 1 cell, not 4", {"skipfooter": 1}, ROWS),
    "NA": (as_csv(NAMIBIA), 'line 6 of .* has "NA"', {"keep_default_na": False}, NAMIBIA),
    "stray quotes": (
        as_csv(QUOTES, quoting=csv.QUOTE_NONE, quotechar="~"),
        "Line 12 has a quote that takes in the next 30 rows",
        {"quotechar": ""},
        QUOTES,
    ),
    "open quote": (
        as_csv(QUOTES[:30], quoting=csv.QUOTE_NONE, quotechar="~"),
        "Line 12 has a quote that is not closed",
        {"quotechar": ""},
        QUOTES[:30],
    ),
    "Spark's quotes": (
        as_csv(ESCAPED, doublequote=False, escapechar="\\"),
        "Line 6 has a backslash before a quote",
        {"escapechar": "\\"},
        ESCAPED,
    ),
    "cp1251": (as_csv(RUSSIAN).encode("cp1251"), "not all UTF-8", {"encoding": "cp1251"}, RUSSIAN),
}


@pytest.mark.parametrize("form", AMBIGUOUS)
def test_what_is_ambiguous_is_refused_with_an_option_that_works(form, tmp_path):
    content, cause, option, rows = AMBIGUOUS[form]
    path = saved(content, tmp_path)
    with pytest.raises(ValueError, match=cause) as error:
        fitted(path)
    ((name, value),) = option.items()
    assert f"{name}={value!r}" in str(error.value) or f'{name}="{value}"' in str(error.value)
    assert "rows.csv" in str(error.value)
    assert_fit_of(rows, fitted(path, **option))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (as_csv(with_cell(MANY, "area", "ca. 5", 11_000)), r'line 11,002 of .* has "ca\. 5"'),
        (as_csv(with_cell(ROWS, "area", "71,5")), 'line 6 of .* has "71,5"'),
        (as_csv(MANY) + "a,b\n" + LINES[1], 'Line 12,002 has 2 cells, not 4: "a,b"'),
        (CLEAN + CLEAN, 'line 62 of .* has "area"'),
        (f"{LINES[0]}All,{TOTALS}{''.join(LINES[1:])}", "Line 2 of .* row of totals"),
        ("area,rooms,rent\n" + "71,5,3,900\n" * 5, "no line above it names all of its 4 cells"),
        (CLEAN.replace("rooms", "area", 1), 'Several columns .* are called "area"'),
        (CLEAN.encode() + CLEAN.encode("cp1252")[22:], "not all UTF-8 or cp1252"),
        (CLEAN.replace("town", "Town"), 'nearest it has: "Town"'),
        (f'{LINES[0]}"{CLEAN[22:] * 99}', "Line 2 has a quote that is not closed"),
        (f'"{CLEAN}', "Line 1 has a quote that is not closed"),
        (CLEAN + 'Bern,1,1,1\r",,1,2\r\rSion,2,2,2\r",3,3,3\r', "Line 63 .* the next 2 rows"),
        ('"a, b",town,rent\n"c, d",NA,1\ne,Bern,2\n', 'line 2 of .* has "NA"'),
        ("town,x,rent\nUS,100,200\nb,25,30\nc,32,50\nd,4,6\nAll,161,286\n", "Line 6 .* totals"),
        (LINES[0], "no rows"),
        ("\n", "is empty"),
        ("x" * 2**25, "Line 1 is over 16.8 MB long"),
        (as_csv(MANY) + '"' + "x\n" * 2**24, "Line 12,002 has a quote that is not closed"),
    ],
    ids=range(18),
)
def test_a_faulty_file_is_refused_with_the_place(content, cause, tmp_path):
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match=cause):
        fitted(saved(content, tmp_path))


@pytest.mark.parametrize(
    "content",
    ["x,y\n1,2\n2,4\n3,6\n", "x,y\n1,1\n2,2\n3,3\n6,6\n", "x,y\n1,Total\n2,Total\n9,Total\n"],
)
def test_rows_that_are_no_totals(content, tmp_path):
    assert len(np.asarray(dridge.table(saved(content, tmp_path)))) == content.count("\n") - 1


@pytest.mark.parametrize("seed", range(8))
def test_totals_of_numbers_of_either_sign(seed, tmp_path):
    rows = pd.DataFrame(np.random.default_rng(seed).normal(size=(30, 3)), columns=list("abc"))
    assert_close(np.asarray(dridge.table(saved(as_csv(rows), tmp_path))), rows)
    rows.loc[30] = rows.sum()
    with pytest.raises(ValueError, match=r"Line 32 .* totals"):
        np.asarray(dridge.table(saved(as_csv(rows), tmp_path)))


def test_a_footer_that_is_taken_from_several_files_is_counted(tmp_path):
    saved(as_csv(ROWS[:30]) + "end\n", tmp_path, "1.csv")
    saved(as_csv(ROWS[30:]) + "end\n", tmp_path, "2.csv")
    with pytest.warns(UserWarning, match="the last 1 line of all 2 files"):
        assert_fit_of(ROWS, fitted(tmp_path, skipfooter=1))


NUMBERS = ROWS[["area", "rooms", "rent"]]


@pytest.mark.parametrize(
    ("header", "options", "columns"),
    [
        (["0", "1", "2"], {}, ["0", "1", "2"]),
        (["id", "400", "402"], {}, ["id", "400", "402"]),
        (["# of", "b", "c"], {}, ["# of", "b", "c"]),
        (["2020", "2021", "2022"], {"header": True}, ["2020", "2021", "2022"]),
        (False, {}, ["column0", "column1", "column2"]),
        (False, {"names": ["a", "b", "c"]}, ["a", "b", "c"]),
        (True, {"names": ["a", "b", "c"]}, ["a", "b", "c"]),
    ],
)
def test_a_header_is_told_from_a_row(header, options, columns, tmp_path):
    t = dridge.table(saved(as_csv(NUMBERS, header=header), tmp_path), **options)
    assert t.columns == columns
    assert_close(np.asarray(t), NUMBERS)


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize(
    "header", [[2020, 2021, 2022], [2022, 2015, 2013], [0, 1, 0], [400, 450, 500]]
)
def test_a_line_that_may_be_either_is_refused(header, index, tmp_path):
    with pytest.raises(ValueError, match=r"may be a header or a row\. Pass header=True"):
        dridge.table(saved(NUMBERS.to_csv(header=header, index=index), tmp_path))


def test_skipping_no_line_is_never_advised(tmp_path):
    t = dridge.table(saved("Bern,1.5\nSion,2.5\nBern,4.5\n", tmp_path))
    with pytest.raises(ValueError, match=r'line 1 of .* has "Bern"') as error:
        dridge.Ridge().fit(t[["column0"]], t["column1"])
    assert "skiprows" not in str(error.value)


def test_the_header_0_1_is_named(tmp_path):
    with pytest.warns(UserWarning, match="taken for its header"):
        assert dridge.table(saved("0,1\n1.5,2.5\n", tmp_path)).columns == ["0", "1"]


def test_the_options_that_the_user_gives_are_followed(tmp_path):
    content = "Rents\nin;2024;by;town\n" + grouped(MANY, ".", ",", ";")
    options = {"skiprows": 2, "sep": ";", "decimal": ",", "thousands": ".", "encoding": "cp1252"}
    assert_fit_of(MANY, fitted(saved(content.encode("cp1252"), tmp_path), **options))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ignore_errors": True}, 'no option "ignore_errors".*duckdb.read_csv'),
        ({"sep": ";;"}, "sep must be one character"),
        ({"encoding": "hex"}, "encoding must be"),
        ({"encoding": 1252}, "encoding must be"),
        ({"skiprows": -1}, "skiprows must be"),
        ({"decimal": ",", "thousands": ","}, "different marks"),
        ({"skipfooter": 99}, "more lines than"),
        ({"names": ["town", "rent"]}, "has 4 cells, not 2"),
    ],
)
def test_wrong_options(options, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        fitted(saved(CLEAN, tmp_path), **options)


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("rows.xlsx", b"PK\x03\x04", "a spreadsheet"),
        ("rows.csv", b"PK\x03\x04\x14", "a spreadsheet"),
        ("rows.xls", b"\xd0\xcf\x11\xe0", "a spreadsheet"),
        ("rows.csv", gzip.compress(b"a,b"), "compressed"),
        ("rows.csv", ROWS.to_parquet(), "Parquet"),
        ("rows.txt", ROWS.to_json(orient="records"), "JSON"),
        ("rows.csv", "<!DOCTYPE html>\n<p>Sign in", "HTML"),
        ("rows.dta", "<stata_dta>", "a file of Stata"),
    ],
    ids=range(8),
)
def test_other_formats_are_named(name, content, what, tmp_path):
    with pytest.raises(ValueError, match=f'{name}" is {what}'):
        dridge.table(saved(content, tmp_path, name))


def test_a_compressed_file_that_is_cut_short(tmp_path):
    with pytest.raises(OSError, match=r'rows.csv.gz" cannot be read to its end'):
        fitted(saved(gzip.compress(as_csv(MANY).encode())[:-3000], tmp_path, "rows.csv.gz"))


@pytest.mark.parametrize(
    ("late", "value"), [("0.5", 0.5), ('"0,5"', 0.5), ("−3", -3), ("1e3", 1e3)]
)
def test_a_late_number_among_integers(late, value, tmp_path):
    x = np.append(np.arange(30_000) % 2, value)
    content = "x,y\n" + "".join(f"{v:g},{i % 7}\n" for i, v in enumerate(x[:-1])) + f"{late},2\n"
    t = dridge.table(saved(content, tmp_path))
    y = np.append(np.arange(30_000) % 7, 2)
    assert_close(dridge.Ridge().fit(t[["x"]], t["y"]).coef_, truth.ridge(x[:, None], y, 1.0)[0])


@pytest.mark.each_once
@pytest.mark.parametrize("form", ["plain", "all quoted", "aligned", "space after each comma"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_code_that_comes_late_is_not_merged_with_its_number(form, order, tmp_path):
    rows = MANY.assign(kind=["1", "2"] * 5990 + ["01"] * 20)[["area", "kind"][::order]]
    t = dridge.table(saved(FORMS[form](rows), tmp_path))
    assert list(dridge.RidgeClassifier().fit(t[["area"]], t["kind"]).classes_) == ["01", "1", "2"]
    assert list(np.asarray(t["kind"])) == list(rows.kind)


def test_values_come_back_as_what_they_are(tmp_path):
    n = 9000
    rows = pd.DataFrame(
        {
            "count": np.arange(n) + 2**60 // 100,
            "zip": [f"{i:05}" for i in range(n)],
            "long": [str(2**64 + i) for i in range(n)],
            "late": [*(f"{i}" for i in range(n - 2)), "007", " x "],
            "lift": np.arange(n) % 2 == 0,
        }
    )
    found = pa.table(dridge.table(saved(as_csv(rows), tmp_path))).to_pandas()
    pd.testing.assert_frame_equal(found, rows.assign(late=rows.late.str.strip()))
