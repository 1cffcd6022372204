"""A real S3 server on loopback, in a process of its own, with a meter and a delay."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.request import ProxyHandler, build_opener


class S3:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.options = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}

    def control(self, command):
        """`delay/SECONDS`, or `deny/TEXT` for keys with that text. Gives the log, and clears it."""
        with build_opener(ProxyHandler({})).open(f"{self.endpoint}/_test/{command}") as answer:
            return [SimpleNamespace(**request) for request in json.load(answer)]

    @contextmanager
    def metered(self, delay=0):
        """Gives a list, which at the end holds the requests that were made."""
        requests = []
        self.control(f"delay/{delay}")
        try:
            yield requests
        finally:
            requests += self.control("delay/0")

    @contextmanager
    def denying(self, text):
        self.control(f"deny/{text}")
        try:
            yield
        finally:
            self.control("deny/")

    def upload(self, directory, name):
        """Copy a directory to the bucket, and return its URL."""
        import boto3

        client = boto3.client("s3", endpoint_url=self.endpoint)
        client.create_bucket(Bucket="bucket")
        for file in filter(Path.is_file, Path(directory).rglob("*")):
            key = f"{name}/{file.relative_to(directory).as_posix()}"
            client.put_object(Bucket="bucket", Key=key, Body=file.read_bytes())
        return f"s3://bucket/{name}"


def bytes_fetched(requests):
    return sum(request.length for request in requests if request.method == "GET")


def round_trips(requests):
    """The longest chain of requests of which each began after the one before it had ended."""
    count, now = 0, 0
    for request in sorted(requests, key=lambda request: request.end):
        if request.start >= now:
            count, now = count + 1, request.end
    return count


def most_at_once(requests):
    return max(sum(r.start <= each.start < r.end for r in requests) for each in requests)


@contextmanager
def s3_server():
    """While it is entered, `s3://` means this server, here and in processes that are started."""
    import s3fs

    settings = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with (
        mock.patch.dict(os.environ, {**others, **settings}, clear=True),
        subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            endpoint = f"http://127.0.0.1:{int(server.stdout.readline())}"
            os.environ["AWS_ENDPOINT_URL"] = endpoint
            s3fs.S3FileSystem.clear_instance_cache()
            yield S3(endpoint)
        finally:
            s3fs.S3FileSystem.clear_instance_cache()
            server.kill()


def _serve():
    import logging

    from moto.s3.models import FakeKey
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    # Or it would copy the whole of an object for each range of it, which takes longer than a delay.
    FakeKey.value = property(cache(FakeKey.value.fget), FakeKey.value.fset)
    s3, log, state = create_backend_app("s3"), [], {"delay": "0", "deny": ""}

    def application(request, respond):
        path, start = request["PATH_INFO"], time.monotonic()
        if path.startswith("/_test/"):
            name, _, state[name] = path.removeprefix("/_test/").partition("/")
            logged, log[:] = json.dumps(log), []
            respond("200 OK", [])
            return [logged.encode()]
        if state["deny"] and state["deny"] in path:
            respond("403 Forbidden", [])
            denial = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
            return [] if request["REQUEST_METHOD"] == "HEAD" else [denial]
        time.sleep(float(state["delay"]))
        body = b"".join(s3(request, respond))
        times = {"start": start, "end": time.monotonic()}
        log.append(
            {"method": request["REQUEST_METHOD"], "path": path, "length": len(body), **times}
        )
        return [body]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    print(server.port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    _serve()
