"""Real zarr stores for the tests, one that counts what is read from it, and a web server."""

from collections import Counter
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import zarr
from zarr.storage import LocalStore, WrapperStore


def write(path, array, chunks, **options):
    """Store `array` at `path`, and return the path as text."""
    zarr.create_array(str(path), data=array, chunks=chunks, overwrite=True, **options)
    return str(path)


class CountingStore(WrapperStore):
    """Counts the reads of each chunk."""

    def __init__(self, store, reads=None):
        super().__init__(store)
        self.reads = Counter() if reads is None else reads

    def _with_store(self, store):
        return CountingStore(store, self.reads)

    def with_read_only(self, read_only=False):
        return CountingStore(self._store.with_read_only(read_only), self.reads)

    async def get(self, key, prototype, byte_range=None):
        if key.startswith("c/"):
            self.reads[key] += 1
        return await super().get(key, prototype, byte_range)

    @property
    def passes(self):
        """How often the chunk that was read most was read."""
        return max(self.reads.values(), default=0)


def counted(path, array, chunks):
    """Store `array`, and return a store that dridge can read it from and that counts."""
    return CountingStore(LocalStore(write(path, array, chunks), read_only=True))


@contextmanager
def web_server(directory):
    """Serves files on loopback and lists nothing. Gives its URL, and a list of the requests."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def list_directory(self, path):
            self.send_error(403)

        def log_request(self, *_):
            requests.append((self.command, self.path))

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), partial(Handler, directory=str(directory))) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
