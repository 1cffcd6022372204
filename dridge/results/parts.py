"""The path of targets that were fitted to different rows."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from dridge.core.arrays import Floats, Indices, Matrix, Vector
from dridge.results.path import TargetChoice, checked_targets
from dridge.results.scattering import columns_of, scattered
from dridge.spectral.risk import Risk


def refuse_several_parts(purpose: str) -> NoReturn:
    raise ValueError(
        f"{purpose} needs one set of rows, but these targets have their own gaps. Fit the "
        "target in question alone."
    )


class PathOfParts:
    """`RidgePath` for targets that have their own gaps: `df` has a target axis too.

    What describes one set of rows, such as the singular values, is refused if there are several.
    """

    def __init__(self, paths: list[Any], part_of: Indices, n_features: int) -> None:
        self._paths = paths
        self._part_of = part_of
        self._n_features = n_features
        self.alphas: Vector = self._paths[0].alphas

    def __repr__(self) -> str:
        return f"{self._paths[0]!r} for {len(self._paths):,} patterns of gaps"

    def _each(self, function: Callable[[Any, Indices], ArrayLike]) -> Floats:
        """`function` of each part's path and targets, whose last axis is the targets'."""
        part_of = self._part_of
        return scattered(list(map(function, self._paths, columns_of(part_of))), part_of)

    def _only(self, name: str) -> Floats:
        if len(self._paths) > 1:
            refuse_several_parts(name)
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

    def coef(self, alpha: float | None = None, *, targets: TargetChoice = None) -> Matrix:
        return self._of_targets("coef", alpha, targets, (self._n_features,))

    def intercept(self, alpha: float | None = None, *, targets: TargetChoice = None) -> Floats:
        return self._of_targets("intercept", alpha, targets, ())

    def _of_targets(
        self, name: str, alpha: float | None, targets: TargetChoice, shape: tuple[int, ...]
    ) -> Floats:
        part_of = self._part_of
        chosen = checked_targets(slice(None) if targets is None else targets, len(part_of))
        alphas = np.shape(self.alphas if alpha is None else alpha)
        flat = chosen.ravel()
        found = np.full((*alphas, chosen.size, *shape), np.nan)
        for number, (path, own) in enumerate(zip(self._paths, columns_of(part_of), strict=True)):
            places = np.flatnonzero(part_of[flat] == number)
            if len(places):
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

    def _given_truth(self, name: str, coef: ArrayLike, noise: ArrayLike) -> Floats:
        return self._each(
            lambda path, own: np.array(getattr(path, name)(_own(coef, own, 2), _own(noise, own, 1)))
        )


def _own(values: ArrayLike, targets: Indices, ndim: int) -> ArrayLike:
    """The values of some targets, if there are so many axes that each has its own."""
    return np.asarray(values)[targets] if np.ndim(values) == ndim else values
