"""The passwords and signatures of URLs are in no message, cause or repr."""

import traceback
from base64 import b64encode
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

import dridge
from dridge.cli import main
from dridge.core.errors import printable
from tests import truth
from tests.stores import write

X, y = truth.regression(40, 3)
MODEL = dridge.Ridge().fit(X, y)
SECRET = "hunter2"
USES = {
    "fit": lambda url: dridge.Ridge().fit(url, y),
    "select": lambda url: dridge.Ridge().fit(dridge.select(url, sample_dim=1), y),
    "genotypes": lambda url: dridge.Ridge().fit(dridge.genotypes(url), y),
    "table": dridge.table,
    "load": dridge.load,
    "checkpoint": lambda url: dridge.set_options(checkpoint=url),
}


@contextmanager
def failing_server(directory, fails, status=403):
    """Serves files on loopback, except those whose path holds `fails`. Gives host and port."""

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            return self.send_error(status) if fails in self.path else super().send_head()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def assert_fails_discreetly(call, *arguments):
    with pytest.raises((OSError, ValueError)) as caught:
        call(*arguments)
    error = caught.value
    assert SECRET not in "".join(traceback.format_exception(error))
    while error is not None:
        assert SECRET not in repr(error)
        assert b64encode(f"ann:{SECRET}".encode()).decode() not in repr(error)
        error = error.__cause__ or error.__context__
    return str(caught.value)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("ftp://ann:p@ss@host/x", "ftp://ann:***@host/x"),
        ("s3://AKIA:se/cr+et@bucket/x", "s3://AKIA:***@bucket/x"),
        ("<Store(S3, AKIA:pw@bucket/x)>", "<Store(S3, AKIA:***@bucket/x)>"),
        ("https://token@host/x", "https://***@host/x"),
        ("zip://a::https://ann:pw@host/x.zip", "zip://a::https://ann:***@host/x.zip"),
        ("https://host/x?sv=2024&sig=a%2Fb/c", "https://host/x?sv=2024&sig=***"),
        ("https://host/x?k=0123456789abcdef", "https://host/x?k=***"),
        ("https://host:8080/a@b?page=2", None),
        ("abfs://container@account/x", None),
        ("parts/X-?.npy", None),
        ("time:wind@10m", None),
    ],
)
def test_what_is_hidden(url, shown):
    assert printable(url) == (shown or url)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("status", [403, 404, 500])
@pytest.mark.parametrize("form", ["http://ann:{1}@{0}/x", "http://{0}/x?X-Amz-Signature={1}"])
def test_a_server_that_refuses(tmp_path, use, status, form):
    with failing_server(tmp_path, "/", status) as host:
        assert_fails_discreetly(USES[use], form.format(host, SECRET))


@pytest.mark.parametrize("form", ["memory://ann:{}@host/kept", "memory://host/kept?sig={}"])
def test_files_that_are_in_the_way_or_gone(form, capsys, tmp_path):
    url = form.format(SECRET)
    assert SECRET not in repr(dridge.genotypes(url))
    for use in USES.values():
        assert_fails_discreetly(use, url)
    paths = write(tmp_path / "X", X, X.shape), write(tmp_path / "y", y, y.shape)
    for flags in ([], [], ["--overwrite", "--json"]):
        main(["fit", *paths, "-o", url, *flags])
    assert_fails_discreetly(dridge.save, MODEL, url)
    assert_fails_discreetly(USES["fit"], url)
    shown = "".join(capsys.readouterr())
    assert shown.count("***") == 3
    assert SECRET not in shown


def test_a_chunk_that_fails_and_what_a_fit_leaves_behind(tmp_path):
    write(tmp_path / "X", X, (20, 3))
    write(tmp_path / "bad", X, (20, 3))
    with failing_server(tmp_path, "bad/c/1") as host:
        url = f"http://ann:{SECRET}@{host}"
        assert "c/1/0" in assert_fails_discreetly(USES["fit"], f"{url}/bad")
        assert_fails_discreetly(MODEL.predict(f"{url}/bad").compute)
        model = dridge.Ridge().fit(f"{url}/X", y, out=tmp_path / "model")
    assert SECRET not in f"{model.plan_} {dridge.report(model)}"
    assert SECRET not in (tmp_path / "model/zarr.json").read_text()
