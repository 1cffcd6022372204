"""What the passes of one call share: their record, checkpoint, threads and arrays on workers."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from dridge.engine.checkpoint import Checkpoint
from dridge.engine.placement import SentArrays
from dridge.engine.plan import PassPlan, Plan

logger = logging.getLogger("dridge")


@dataclass
class RunLog:
    sent_arrays: SentArrays
    checkpoint: Checkpoint | None = None
    passes: list[PassPlan] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    #: Each of the tasks' `counts`, from the last pass that had it.
    counts: dict[str, float] = field(default_factory=dict)
    draws: object = None  #: as `tie_to` has it
    _pools: dict[int, ThreadPoolExecutor] = field(default_factory=dict)

    @property
    def plan(self) -> Plan:
        return Plan(tuple(self.passes), tuple(self.reasons))

    def explain(self, reason: str) -> None:
        logger.info(reason)
        if str(reason) not in self.reasons:  # as from each batch of targets
            self.reasons.append(str(reason))

    def tie_to(self, draws: object) -> None:
        """Have the checkpoints of all later passes depend on these splits or random draws."""
        self.draws = draws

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
        self.sent_arrays.release(failed=failed)
        if not failed and self.checkpoint is not None and not self.checkpoint.is_lent:
            self.checkpoint.remove()
