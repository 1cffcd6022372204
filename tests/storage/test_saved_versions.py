"""Files that earlier versions wrote still open, and the format does not change by accident."""

import dataclasses
import functools
import hashlib
import json
import tarfile
import typing
from inspect import signature

import numpy as np
import pytest

import dridge
from dridge.storage.files import CLASSES
from dridge.storage.layout import FORMAT_VERSION
from dridge.storage.table import TABLE
from tests.saved import samples

VERSIONS = range(1, FORMAT_VERSION + 1)
REMEDY = (
    "The saved format has changed. Undo that, or follow 'Changing the format' in "
    "docs/file-format.md."
)

#: The start of the SHA-256 of each archive whose format has been released.
RELEASED = {1: "7a0974fcc3d99ac0", 2: "de7c97d1d6ed0781", 3: "995875c0e627ad08"}


def archive(version):
    return tarfile.open(samples.HERE / f"version-{version}.tar.xz")


@functools.cache
def expected(version):
    with archive(version) as packed:
        return json.load(packed.extractfile("./expected.json"))


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    root = tmp_path_factory.mktemp("frozen")
    for version in VERSIONS:
        samples.unpack(version, root / str(version))
    return root


@pytest.fixture(scope="module")
def manifests(frozen):
    roots = frozen.glob(f"{FORMAT_VERSION}/*.zarr/zarr.json")
    return [json.loads(root.read_text())["attributes"]["dridge"] for root in roots]


def records_in(tree):
    if isinstance(tree, dict):
        if "record" in tree:
            yield tree["record"], set(tree["fields"])
        tree = list(tree.values())
    if isinstance(tree, list):
        for each in tree:
            yield from records_in(each)


@pytest.fixture(scope="module")
def frozen_records(manifests):
    return dict(records_in([manifest["contents"] for manifest in manifests]))


@pytest.mark.parametrize(("version", "name"), [(v, n) for v in VERSIONS for n in expected(v)])
def test_a_frozen_file_gives_the_results_it_gave_when_written(version, name, frozen):
    found = samples.results(name, dridge.load(frozen / f"{version}/{name}.zarr"))
    for key, value in expected(version)[name].items():
        if (name, key) == ("ridge-blocks", "return_std"):  # a row that was filled in has none
            is_filled = np.isnan(samples.blocks(np.zeros((len(value), 4)))["gaps"]).any(axis=1)
            value = np.where(is_filled, np.nan, value)
        if np.asarray(value).dtype.kind == "f":
            # After partial_fit alpha is searched for again, and a minimum is flat.
            tolerance = 1e-6 if key == "partial_fit" else 1e-9
            np.testing.assert_allclose(found[key], value, rtol=tolerance, atol=1e-12, err_msg=key)
        else:
            assert found[key] == value, key


@pytest.mark.parametrize("version", RELEASED)
def test_a_released_archive_is_as_it_was_written(version):
    packed = (samples.HERE / f"version-{version}.tar.xz").read_bytes()
    assert hashlib.sha256(packed).hexdigest().startswith(RELEASED[version])


def test_an_old_file_that_holds_rows_is_saved_again_without_them(frozen, tmp_path):
    old, X = dridge.load(frozen / "2/ridge-dual.zarr"), samples.WIDE[0]
    dridge.save(old, tmp_path / "without")
    new = dridge.load(tmp_path / "without")
    np.testing.assert_array_equal(new.predict(X), old.predict(X))
    with pytest.raises(ValueError, match="store_basis=True"):
        new.coef_std()
    dridge.save(old.set_params(store_basis=True), tmp_path / "with")
    np.testing.assert_allclose(dridge.load(tmp_path / "with").coef_std(), old.coef_std())


def test_records_have_the_names_and_fields_of_the_frozen_files(frozen_records):
    assert {name: set(entry.attributes) for name, entry in TABLE.items()} == frozen_records, REMEDY


def test_the_table_has_every_attribute_and_every_record_that_one_can_hold():
    def within(annotation):
        if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
            yield annotation
        for each in typing.get_args(annotation):
            yield from within(each)

    classes = {entry.cls for entry in TABLE.values()}
    by_name = {cls.__name__: cls for cls in classes}  # some are imported only for their types
    for cls, attributes in TABLE.values():
        assert set(attributes.values()) == {field.name for field in dataclasses.fields(cls)}, REMEDY
        held = {
            inner
            for hint in typing.get_type_hints(cls, None, by_name).values()
            for inner in within(hint)
        }
        assert held <= classes, REMEDY


@pytest.mark.parametrize("version", VERSIONS)
def test_the_documented_arrays_keep_their_paths(version, frozen):
    documented = {
        "ridgecv": "model.solution.coef .intercept .alpha .path.alphas",
        "summary-gram": "summary.scatter.xx .xy .yy",
        "summary-tsqr": "summary.scatter.r .qty .rss",
    }
    for name, listed in documented.items():
        first, *others = listed.split()
        paths = {first, *(first.rpartition(".")[0] + each for each in others)}
        if name.startswith("summary"):
            paths |= {f"summary.{v}_mean.{part}" for v in "xy" for part in ("origin", "offset")}
        root = json.loads((frozen / f"{version}/{name}.zarr/zarr.json").read_text())
        assert paths <= set(root["attributes"]["dridge"]["arrays"])


def test_the_frozen_files_hold_every_class_with_all_of_its_parameters(manifests):
    public = {name for name in dridge.__all__ if hasattr(getattr(dridge, name), "fit")}
    assert {manifest["class"] for manifest in manifests} == set(CLASSES) == {"Summary", *public}
    for manifest in manifests:
        if manifest["class"] != "Summary":
            frozen = manifest["contents"]["fields"]["parameters"]["dict"]
            assert set(frozen) == set(signature(getattr(dridge, manifest["class"])).parameters), (
                REMEDY
            )
