"""The double's memory, streams and events.

Everything is computed at once, but each stream keeps a vector clock of the
work that it is sure to come after. Touching memory that other work may still be using is an error.
"""

import threading
import weakref
from collections import Counter

import numpy as np

lock = threading.RLock()


class CUDARuntimeError(RuntimeError):
    pass


class RaceError(AssertionError):
    """On a real GPU the result would depend on timing."""


class State:
    """What the GPU has and what was done on it. It serves as the memory pool too."""

    def __init__(self):
        self.used = 0
        self.reset()

    def reset(self):
        self.count, self.capacity, self.limit = 1, 2**34, 0
        self.peak = self.used
        self.uploaded = self.downloaded = self.streamed = 0  # bytes; the last from pinned memory
        self.longest_float32_sum = self.most_in_flight = 0
        self.calls = Counter()
        self.operations = self.crossed = 0  # launches, copies and waits; the bytes that they touch
        self.devices = set()  # those that kernels ran on
        self.in_flight = []
        self.handles = set()  # the threads that have called cuBLAS, each of which gets a handle
        self.pinned, self.unpinned = 0, Counter()  # the pool's bytes, and its free blocks by size
        self.solver_fails = False

    def free_bytes(self):
        return 0

    def used_bytes(self):
        return self.used

    def get_limit(self):
        return self.limit

    def set_limit(self, size=None):
        self.limit = size or 0

    def allocate(self, n_bytes):
        with lock:
            if self.used + n_bytes > (self.limit or self.capacity):
                raise MemoryError(f"Out of memory allocating {n_bytes:,} bytes.")
            self.used += n_bytes
            self.peak = max(self.peak, self.used)

    def release(self, n_bytes):
        with lock:
            self.used -= n_bytes


state = State()


class _Thread(threading.local):
    def __init__(self):
        self.streams, self.devices = [], [0]


_thread = _Thread()


def device_count():
    if state.count == 0:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return state.count


class Device:
    cublas_handle = 1

    def __init__(self, device=None):
        device_count()
        self.id = _thread.devices[-1] if device is None else int(device)

    def __enter__(self):
        if self.id >= state.count:
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        _thread.devices.append(self.id)
        return self

    def __exit__(self, *_):
        _thread.devices.pop()


#: The work that some thread has waited for. Threads hand results on only after they wait.
_finished = Counter()


def _wait_for(clock):
    """Block the host until this work is done, and look at the pinned buffers that it read."""
    with lock:
        _finished.__ior__(clock)
        done = [copy for copy in state.in_flight if _finished[copy[0]] >= copy[1]]
        state.in_flight = [copy for copy in state.in_flight if _finished[copy[0]] < copy[1]]
        # Under the lock, or their owner might wait too, find nothing left, and reuse them.
        for _, _, owner, span, sent in done:
            if owner() is None:
                raise RaceError("A pinned buffer was freed before its copy was waited for.")
            if owner()[span].tobytes() != sent:
                raise RaceError("A pinned buffer was overwritten before its copy was waited for.")


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self.clock = Counter()  # one that was never recorded counts as complete

    def record(self, stream=None):
        with lock:
            self.clock = (stream or current_stream()).clock.copy()

    def synchronize(self):
        _wait_for(self.clock)


class Stream:
    """Every stream is taken to be non-blocking, which promises the least."""

    def __init__(self, null=False, ptds=False, non_blocking=False):
        self.clock, self.key = Counter(), object()

    def __enter__(self):
        _thread.streams.append(self)
        return self

    def __exit__(self, *_):
        _thread.streams.pop()

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        with lock:
            self.clock |= event.clock

    def synchronize(self):
        state.operations += 1
        self.record().synchronize()

    def _launch(self, memories):
        """Queue work that touches `memories`."""
        device_count()
        with lock:
            state.operations += 1
            state.devices.add(_thread.devices[-1])
            self.clock[self.key] += 1
            for memory in memories:
                if memory.device != _thread.devices[-1]:
                    raise ValueError("The array is not on the current device.")
                key, tick = memory.last_use
                if max(self.clock[key], _finished[key]) < tick:
                    raise RaceError("Device memory is used while another stream may be using it.")
                memory.last_use = self.key, self.clock[self.key]


_default_stream = Stream()


def current_stream():
    return _thread.streams[-1] if _thread.streams else _default_stream


allocations = weakref.WeakValueDictionary()


class Memory:
    """One allocation. The pool may have lent it to earlier work on the current stream."""

    n_bytes = 0

    def __init__(self, owner):
        state.allocate(owner.nbytes)
        self.owner, self.n_bytes, stream = owner, owner.nbytes, current_stream()
        self.last_use, self.device = (stream.key, stream.clock[stream.key]), _thread.devices[-1]
        with lock:
            allocations[id(self)] = self

    def __del__(self, state=state):
        state.release(self.n_bytes)


_pinned = weakref.WeakValueDictionary()


def empty_pinned(shape, dtype=float, order="C"):
    owner = np.full(int(np.prod(shape)) * np.dtype(dtype).itemsize, 255, np.uint8)
    _pinned[id(owner)] = owner
    # CuPy's pool rounds up to a power of two, and gives nothing back to the system.
    block, free = max(1 << (owner.nbytes - 1).bit_length(), 512), state.unpinned
    with lock:
        if free[block]:
            free[block] -= 1
        else:
            state.pinned += block
    weakref.finalize(owner, free.update, [block])
    return owner.view(dtype).reshape(shape, order=order)


def note_upload(source, stream):
    """Count a copy that `stream` has just queued. One from pinned memory is asynchronous."""
    with lock:
        state.uploaded += source.nbytes
        if (owner := _pinned.get(id(source.base))) is not None:
            start = source.ctypes.data - owner.ctypes.data
            span = slice(start, start + source.nbytes)
            tick = stream.clock[stream.key]
            copy = stream.key, tick, weakref.ref(owner), span, owner[span].tobytes()
            state.in_flight.append(copy)
            state.streamed += source.nbytes
            state.most_in_flight = max(state.most_in_flight, len(state.in_flight))
