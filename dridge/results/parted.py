"""The solution, and the path, of targets that were fitted to different rows."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from dridge.arrays import Indices, Mask, Matrix, Vector
from dridge.by_target import Lazy, is_lazy
from dridge.records import record
from dridge.results.path import checked_targets
from dridge.results.solution import LinearSolution
from dridge.schema import Schema
from dridge.spectral.risk import Risk


def columns_of(part_of: Indices) -> list[Indices]:
    """The targets of each part."""
    order = np.argsort(part_of, kind="stable")
    return np.split(order, np.searchsorted(part_of[order], np.arange(part_of.max() + 1)))[1:]


def scattered(
    values: Sequence[Any], part_of: Indices, axis: int = -1, count: int | None = None
) -> Any:
    """One array from each part's, with NaN for the targets that are in none. It is lazy if any is.

    It has only the first `count` targets, if that is given.
    """
    axis, count = axis % values[0].ndim, count or len(part_of)
    shape = (*values[0].shape[:axis], count, *values[0].shape[axis + 1 :])
    read = partial(_scattered, values, columns_of(part_of), shape, axis)
    if not is_lazy(tuple(values)):
        return read(slice(0, count))
    return Lazy(shape, axis, read, max(getattr(each, "step", 1) for each in values))


def _scattered(
    values: Sequence[Any], columns: list[Indices], shape: tuple[int, ...], axis: int, run: slice
) -> Any:
    found = np.full((*shape[:axis], run.stop - run.start, *shape[axis + 1 :]), np.nan)
    before = [slice(None)] * axis
    for value, own in zip(values, columns, strict=True):
        if (within := slice(*np.searchsorted(own, [run.start, run.stop]))).start < within.stop:
            found[*before, own[within] - run.start] = value[*before, within]
    return found


@record
class PartedSolution(LinearSolution):
    """Its own arrays are those of its parts, put together. What needs a factor, only they have."""

    _: KW_ONLY
    parts: tuple[LinearSolution, ...]
    part_of: Indices  #: for each target; −1 if it has no rows

    @property
    def whole_path(self) -> "PartedPath | None":
        return None if self.parts[0].whole_path is None else PartedPath(self)

    @property
    def is_deferred(self) -> bool:
        return any(part.is_deferred for part in self.parts)

    @property
    def training_means(self) -> Vector | None:
        if self.x_mean is not None:
            return self.x_mean
        return max(self.parts, key=lambda part: part.n_samples).training_means

    @property
    def sample_counts(self) -> Indices:
        return np.array([*(part.n_samples for part in self.parts), 0])[self.part_of]

    def by_part(self, function: Callable[[LinearSolution], Any], axis: int = -1) -> Any:
        return scattered([function(part) for part in self.parts], self.part_of, axis)

    def with_parts(self, parts: list[LinearSolution], alpha: Vector) -> "PartedSolution":
        """With other fits to the same rows, at a given alpha."""
        whole = joined(parts, self.part_of, self.targets, alpha)
        return replace(self, **{name: getattr(whole, name) for name in ("parts", *self.by_target)})

    def of_target(self, target: int) -> tuple[LinearSolution, int]:
        target %= len(self.part_of)
        if (number := self.part_of[target]) < 0:
            raise ValueError(f"Target {target:,} has no rows, so it has no fit. Pick another.")
        return self.parts[number], int((self.part_of[:target] == number).sum())

    def left_out(self, targets: slice = slice(None)) -> Mask:
        return np.asarray(self.by_part(LinearSolution.left_out, 0)[targets] == 1)

    def decomposition(self, purpose: str) -> NoReturn:
        raise ValueError(
            f"{purpose} needs one set of rows, but these targets have their own gaps. Fit the "
            "target in question alone."
        )

    def statistics_behind(self) -> NoReturn:
        self.decomposition("partial_fit")


def joined(
    parts: list[LinearSolution], part_of: Indices, targets: Schema, given: Vector | None
) -> PartedSolution:
    """`given` is alpha, of all targets or of each, unless it was chosen."""
    first, selection = parts[0], None

    def of_parts(name: str, axis: int = -1, of: Sequence[Any] = parts) -> Any:
        values = [getattr(each, name) for each in of]
        return None if values[0] is None else scattered(values, part_of, axis)

    alpha = of_parts("alpha") if given is None else np.resize(given, len(part_of))
    if first.selection is not None:
        own: list[Any] = [part.selection for part in parts]
        curves = {name: of_parts(name, of=own) for name in first.selection.by_target}
        selection = replace(first.selection, on_edge=any(each.on_edge for each in own), **curves)
        alpha = alpha if selection.per_target else np.full(len(part_of), first.alpha[0])
    return PartedSolution(
        parts=tuple(replace(part, statistics=None) for part in parts),
        part_of=part_of,
        alpha=alpha,
        coef=of_parts("coef", 0),
        intercept=of_parts("intercept"),
        selection=selection,
        solver=first.solver,
        n_samples=max(part.n_samples for part in parts),
        n_dropped=min(part.n_dropped for part in parts),
        n_iter=max(part.n_iter for part in parts),
        features=first.features,
        targets=targets,
        penalty=first.penalty,
    )


class PartedPath:
    """`RidgePath` for targets that have their own gaps: `df` has a target axis too.

    What describes one set of rows, such as the singular values, is refused if there are several.
    """

    def __init__(self, solution: PartedSolution) -> None:
        self._solution, self._paths = solution, [part.whole_path for part in solution.parts]
        self.alphas: Vector = self._paths[0].alphas

    def __repr__(self) -> str:
        return f"{self._paths[0]!r} for {len(self._paths):,} patterns of gaps"

    def _each(self, function: Callable[[Any, Indices], Any]) -> Any:
        """`function` of each part's path and targets, whose last axis is the targets'."""
        part_of = self._solution.part_of
        return scattered(list(map(function, self._paths, columns_of(part_of))), part_of)

    def _only(self, name: str) -> Any:
        if len(self._paths) > 1:
            self._solution.decomposition(name)
        return getattr(self._paths[0], name)

    @property
    def df(self) -> Matrix:
        return self._each(lambda path, own: np.repeat(path.df[:, None], len(own), axis=1))

    @property
    def rss(self) -> Matrix:
        return self._each(lambda path, _: path.rss)

    @property
    def gcv(self) -> Matrix:
        return self._each(lambda path, _: path.gcv)

    @property
    def singular_values(self) -> Vector:
        return self._only("singular_values")

    @property
    def filter_factors(self) -> Matrix:
        return self._only("filter_factors")

    def coef(self, alpha: float | None = None, *, targets: Any = None) -> Matrix:
        return self._of_targets("coef", alpha, targets, (self._solution.features.width,))

    def intercept(self, alpha: float | None = None, *, targets: Any = None) -> Any:
        return self._of_targets("intercept", alpha, targets, ())

    def _of_targets(self, name: str, alpha: Any, targets: Any, shape: tuple[int, ...]) -> Any:
        part_of = self._solution.part_of
        chosen = checked_targets(slice(None) if targets is None else targets, len(part_of))
        alphas, flat = np.shape(self.alphas if alpha is None else alpha), chosen.ravel()
        found = np.full((*alphas, chosen.size, *shape), np.nan)
        for number, (path, own) in enumerate(zip(self._paths, columns_of(part_of), strict=True)):
            if len(places := np.flatnonzero(part_of[flat] == number)):
                values = getattr(path, name)(alpha, targets=np.searchsorted(own, flat[places]))
                np.moveaxis(found, len(alphas), 0)[places] = np.moveaxis(values, len(alphas), 0)
        return found.reshape((*alphas, *chosen.shape, *shape))[()]

    def alpha_for_df(self, df: float) -> Vector:
        return self._each(lambda path, own: np.full(len(own), path.alpha_for_df(df)))

    def hkb_alpha(self) -> Vector:
        return self._each(lambda path, _: path.hkb_alpha())

    def lcurve_corner(self) -> Vector:
        return self._each(lambda path, _: path.lcurve_corner())

    def discrepancy_alpha(self, noise_variance: ArrayLike) -> Vector:
        return self._each(lambda path, own: path.discrepancy_alpha(_own(noise_variance, own, 1)))

    def hoerl_kennard_bound(self, coef: ArrayLike, noise_variance: ArrayLike) -> Vector:
        return self._given_truth("hoerl_kennard_bound", coef, noise_variance)

    def risk(self, coef: ArrayLike, noise_variance: ArrayLike) -> Risk:
        return Risk(*self._given_truth("risk", coef, noise_variance))

    def _given_truth(self, name: str, coef: ArrayLike, noise: ArrayLike) -> Any:
        return self._each(
            lambda path, own: np.array(getattr(path, name)(_own(coef, own, 2), _own(noise, own, 1)))
        )


def _own(values: ArrayLike, targets: Indices, ndim: int) -> Any:
    """Those for some targets, if there are so many axes that each has its own."""
    return np.asarray(values)[targets] if np.ndim(values) == ndim else values
