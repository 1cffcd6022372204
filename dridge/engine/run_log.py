"""What the passes of one call share: their record, checkpoint, threads and shipments."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from dask.base import tokenize

from dridge.core.options import Options
from dridge.core.version import VERSION
from dridge.engine.checkpoint import Checkpoint, Identity, SavedPass
from dridge.engine.placement import SentArrays
from dridge.engine.plan import PassPlan, Plan
from dridge.sources import Source

logger = logging.getLogger("dridge")


class RunLog:
    """`settings` is whatever decides the result beside the sources."""

    def __init__(
        self, sources: Iterable[Source], settings: object, options: Options, sent_arrays: SentArrays
    ) -> None:
        self.sources = list(sources)
        self.sent_arrays = sent_arrays
        self.passes: list[PassPlan] = []
        self.reasons: list[str] = []
        #: Each of the tasks' `counts`, from the last pass that had it.
        self.counts: dict[str, float] = {}
        path = None if settings is None else options.checkpoint
        self.checkpoint = None if path is None else Checkpoint(path)
        self._settings = settings
        self._options = options
        self._identity: Identity = {}
        self._draws: object = None
        self._is_lent = False
        self._pools: dict[int, ThreadPoolExecutor] = {}

    @property
    def plan(self) -> Plan:
        return Plan(tuple(self.passes), tuple(self.reasons))

    def explain(self, reason: str) -> None:
        logger.info(reason)
        if str(reason) not in self.reasons:  # as from each batch of targets
            self.reasons.append(str(reason))

    def tie_to(self, draws: object) -> None:
        """Have the checkpoints of all later passes depend on these splits or random draws."""
        self._draws = draws

    def pool(self, threads: int) -> ThreadPoolExecutor:
        """Threads that last from pass to pass, and with them what each has set up on a GPU."""
        if threads not in self._pools:
            self._pools[threads] = ThreadPoolExecutor(threads, "dridge")
        return self._pools[threads]

    def stop_threads(self) -> None:
        """Wait for the tasks that are running."""
        while self._pools:
            self._pools.popitem()[1].shutdown()

    def close(self, *, failed: bool) -> None:
        """Free what was sent to the cluster, and remove the checkpoint of a call that succeeded."""
        self.stop_threads()
        self.sent_arrays.release(self.sources, failed=failed)
        if not failed and self.checkpoint is not None and self._identity and not self._is_lent:
            self.checkpoint.remove(self._identity)

    def lent(self, sources: Iterable[Source]) -> "RunLog":
        """A copy in which a worker carries on. The checkpoint stays until this one is closed."""
        other = RunLog(sources, None, self._options, SentArrays(None))
        other.passes = list(self.passes)
        other.checkpoint = self.checkpoint
        other._draws = self._draws
        other._is_lent = True
        other._identity = {} if self.checkpoint is None else self._identified()
        return other

    def saved(
        self, plan: PassPlan, sources: Mapping[str, Source], detail: object
    ) -> SavedPass | None:
        """What the checkpoint holds of the pass that comes next."""
        if self.checkpoint is None:
            return None
        # The budget decides how many targets a pass takes, and so the shapes that it sees.
        shapes = [source.shape for source in sources.values()]
        layout = (plan.name, shapes, plan.edges, plan.blocks, plan.tile, plan.round_size)
        own = {
            "other resources, which gave another plan": tokenize(layout),
            "other splits or random draws": tokenize(detail, self._draws),
        }
        return self.checkpoint.of_pass(len(self.passes), self._identified(), own)

    def _identified(self) -> Identity:
        if not self._identity:
            options = dataclasses.replace(self._options, progress=False, checkpoint=None)
            self._identity = {
                "another version of dridge": tokenize(VERSION),
                "other inputs": tokenize([source.fingerprint() for source in self.sources]),
                "other settings": tokenize(self._settings, options),
            }
        return self._identity
