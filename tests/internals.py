"""All that the tests patch inside dridge, so that renaming any of it changes only this file.

A test first tries the public interface: a budget, an option, `plan_`, or a store that counts its
reads. These helpers are for the routes that only large data would take, and for what a user cannot
observe. Each takes pytest's `monkeypatch`, which undoes it.
"""

import dataclasses
import math
import pkgutil

import pytest

#: Numbers, by the names that `set_thresholds` takes.
THRESHOLDS = {
    "few_targets": "solvers.tilings.FEW_TARGETS",
    "many_targets": "solvers.tilings.MANY_TARGETS",
    "targets_in_sweep": "solvers.sweep._WIDTH",
    "tile_of_results_bytes": "core.by_target._TILE_BYTES",
    "slab_bytes": "storage.slabs._SLAB_BYTES",
    "saved_chunk_bytes": "storage.layout._CHUNK_BYTES",
    "basis_bytes": "solvers.dual.coefficients.BASIS_BYTES",
    "least_order_without_vectors": "spectral.tridiagonal._LEAST_ORDER",
    "least_operations_to_iterate": "spectral.sparse_rows._LEAST_OPERATIONS",
    "cost_of_an_entry": "spectral.sparse_rows._PER_ENTRY_OF_ROWS",
    "least_side_for_float32": "solvers.dual.plan._LEAST_SIDE_FOR_FLOAT32",
    "least_rows_to_refine": "solvers.dual.refining._LEAST_ROWS",
    "least_columns_to_refine": "solvers.primal.refining._LEAST_COLUMNS",
    "least_height_to_refine": "solvers.primal.refining._LEAST_HEIGHT",
    "large_factor": "summaries.sparse_gram.LARGE_FACTOR",
    "least_waiting_rows": "summaries.counted._LEAST_WAITING",
    "listed_levels": "results.eliminated._LISTED_LEVELS",
    "cost_of_eliminating": "solvers.eliminating.choice._COST",
    "few_other_levels": "elimination.system.FEW_OTHERS",
    "most_factored": "elimination.system.MOST_FACTORED",
    "most_probed": "elimination.dependence.MOST_PROBED",
    "probed_at_once": "elimination.dependence._AT_ONCE",
    "covariance_block": "spectral.covariance._BLOCK",
    "kernel_fold_rows_per_target": "solvers.kernel.folds._ROWS_PER_TARGET",
    "krylov_little_data": "solvers.krylov.path_solver._LITTLE_DATA",
    "krylov_few_steps": "solvers.krylov.search._FEW_STEPS",
    "run_of_windows_bytes": "fit.windows._PASS_BYTES",
    "most_batches": "fit.stream._MOST_BATCHES",
    "least_order_for_worker": "fit.remote._LEAST_ORDER",
    "progress_delay": "engine.progress.DELAY",
    "prediction_progress_delay": "cli.predictions.DELAY",
    "cpu_tile_bytes": "backends.cpu.CpuBackend.tile_bytes",
    "gpu_tile_bytes": "backends.cuda.CudaBackend.tile_bytes",
    "gpu_joint_width": "backends.cuda.CudaBackend.joint_width",
    "gpu_smallest_order": "backends.cuda.SMALLEST_ORDER",
    "gpu_most_entries": "backends.cuda.MOST_ENTRIES",
    "gpu_float32_terms": "backends.cuda.FLOAT32_TERMS",
    "gpu_block_side": "backends.cuda._BLOCK_SIDE",
    "gpu_shortest_run": "backends.cuda._SHORTEST_RUN",
    "gpu_piece_bytes": "backends.transfer.PIECE_BYTES",
}

#: Functions, by the names that `wrap`, `replace`, `calls_of` and `forbid` take.
FUNCTIONS = {
    "plan a pass": "engine.executor.plan_pass",
    "count tasks": "engine.layouts.LayoutSearch.n_tasks",
    "count blocks in a task": "engine.layouts.LayoutSearch.blocks_in_task",
    "make a graph": "engine.graph.PassGraph.__init__",
    "run a task": "engine.task.Job.run",
    "send a graph": "engine.reduction.run_on_cluster",
    "save a task": "engine.checkpoint.SavedPass.save",
    "remove a checkpoint": "engine.checkpoint.Checkpoint.remove",
    "have a worker solve": "fit.remote.delegate",
    "summarise batches": "fit.stream.SummaryPlan.run",
    "list widths of target batches": "solvers.primal.tiles._widths",
    "list krylov plans": "solvers.krylov.path_solver.KrylovPathSolver._shares",
    "sweep a tile of targets": "solvers.sweep.SweepTargets.add",
    "collect a tile of results": "core.collecting.Collector.add",
    "decompose a primal later": "results.deferred.DeferredPrimal.decompose",
    "decompose a dual later": "results.deferred.DeferredDual.decompose",
    "decompose in full": "spectral.primal.PrimalFactor.__init__",
    "finish the vectors": "linalg.tridiagonal.Tridiagonal.eigenvectors",
    "sum errors directly": "selection.held_out.HeldOut._one_by_one",
    "spell levels": "columns.fields.spelled",
    "gather levels": "design.levels.gathered",
    "make indicators": "design.indicators.Indicators.apply",
    "code classes": "design.classes.ClassTargets.apply",
    "add to a gram matrix": "backends.cpu.CpuBackend.add_gram",
    "eigh": "backends.cpu.CpuBackend.eigh",
    "make a manifest": "storage.layout.root_metadata",
    "read saved arrays": "storage.files._read_arrays",
    "store predictions": "cli.predictions._store",
}


def _place(path):
    """The module or class that holds `path`, and its name there."""
    owner, _, name = path.rpartition(".")
    return pkgutil.resolve_name(f"dridge.{owner}"), name


def threshold(name):
    return getattr(*_place(THRESHOLDS[name]))


def set_thresholds(patch, **values):
    for name, value in values.items():
        patch.setattr(*_place(THRESHOLDS[name]), value)


def replace(patch, name, function):
    patch.setattr(*_place(FUNCTIONS[name]), function)


def wrap(patch, name, wrapper):
    """Calls go to `wrapper`, which is given the original function before their arguments."""
    original = getattr(*_place(FUNCTIONS[name]))

    def wrapped(*arguments, **keywords):
        return wrapper(original, *arguments, **keywords)

    replace(patch, name, wrapped)


def calls_of(patch, *names):
    """A list that gains the positional arguments of each call of these functions."""
    calls = []

    def recorded(original, *arguments, **keywords):
        calls.append(arguments)
        return original(*arguments, **keywords)

    for name in names:
        wrap(patch, name, recorded)
    return calls


def forbid(patch, name):
    replace(patch, name, lambda *_, **__: pytest.fail(f"dridge was not to {name}"))


def interrupt_after(patch, name, n_calls):
    """Ctrl-C comes instead of each call after so many."""
    remaining = iter(range(n_calls))

    def call_or_stop(original, *arguments):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        return original(*arguments)

    wrap(patch, name, call_or_stop)


def cut_tiles(patch, lines):
    """Every pass gets tiles of so many lines, whatever it would like."""

    def planned(plan_pass, name, sources, axis, cost, *others, **keywords):
        cost = dataclasses.replace(cost, tile=lines)
        return plan_pass(name, sources, axis, cost, *others, **keywords)

    wrap(patch, "plan a pass", planned)


def cut_tasks(patch, count):
    """Every pass gets so many tasks if it has the blocks, on threads as on a cluster."""

    def blocks_in_task(search, block):
        return math.ceil(search.length / (block * count))

    replace(patch, "count blocks in a task", blocks_in_task)


def aim_for_tasks(patch, count):
    """Passes that would be too small to share out aim for so many tasks."""
    replace(patch, "count tasks", lambda _: count)


def cut_targets(patch, width):
    """Targets go in tiles of this width, and into small slabs, as thousands of them would."""
    set_thresholds(patch, many_targets=1, targets_in_sweep=width, slab_bytes=2**13)
    replace(patch, "list widths of target batches", lambda _: iter([width]))
