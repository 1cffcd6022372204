"""The names under which records and their fields are written. They, not the code's, are the format.

A class or an attribute can be renamed or moved by changing the right-hand side here. Changing a
name on the left needs a new version of the format: see docs/file-format.md.
"""

from dridge.columns.fields import Field
from dridge.columns.keys import Keys
from dridge.columns.schema import Block, Coordinate, Schema
from dridge.core.records import Entry, Table
from dridge.core.sparse import SavedSparse
from dridge.engine.plan import PassPlan, Plan
from dridge.formulas.bases import Polynomial, Spline
from dridge.formulas.terms import Formula, Term, Variable
from dridge.linalg.tridiagonal import Tridiagonal
from dridge.results import saved
from dridge.results.banded import BandFit
from dridge.results.deferred import DeferredDual, DeferredPrimal, DeferredSparse, Withheld
from dridge.results.eliminated import DeferredLevels, Eliminated, EliminatedPath
from dridge.results.figures import Figures
from dridge.results.glm import GLMFit, Tuning
from dridge.results.grouped import GroupedSolution, Stacked
from dridge.results.iterated import IteratedPath, PathCoefficients, PathSums
from dridge.results.kernel import Expansion, KernelFit, KernelPosterior, LandmarkPosterior
from dridge.results.members import Fits
from dridge.results.path import KernelPath, RidgePath
from dridge.results.solution import Classes, Solution
from dridge.selection.bands import Bands
from dridge.selection.choice import Selection
from dridge.selection.truncation import Components
from dridge.spectral.accuracy import Accuracy
from dridge.spectral.basis import Basis, RotatedBasis
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.dual import RowProducts
from dridge.spectral.fixed_effects import FixedEffects
from dridge.spectral.kernels import Kernel
from dridge.spectral.penalty import Penalty
from dridge.spectral.spectrum import Removed, Spectrum
from dridge.spectral.tridiagonal import TridiagonalDecomposition
from dridge.summaries.gram import Gram
from dridge.summaries.mean import Mean
from dridge.summaries.rounded import Rounded
from dridge.summaries.sparse_gram import SparseGram
from dridge.summaries.stacked import StatisticsStack
from dridge.summaries.statistics import Statistics
from dridge.summaries.triangle import Triangle


def renamings(fields: str) -> dict[str, str]:
    """From each `name` to itself, or to the other name where it is given as `name=other`."""
    pairs = (field.partition("=") for field in fields.split())
    return {name: other or name for name, _, other in pairs}


def _entry(cls: type, fields: str) -> Entry:
    """A field is written as `name`, or as `name=attribute` where the code calls it otherwise."""
    return Entry(cls, renamings(fields))


_BASIS = (
    "vectors scale variances whitener coupling free_projections=unpenalised_projections x_mean "
    "y_mean fit_intercept fixed_effects"
)

TABLE: Table = {
    "SavedModel": _entry(saved.SavedModel, "parameters solution assigned"),
    "SavedEstimator": _entry(saved.SavedEstimator, "name parameters"),
    "SavedSplitter": _entry(saved.SavedSplitter, "name arguments"),
    "SavedSparse": _entry(SavedSparse, "n_columns starts columns values"),
    "SavedRandom": _entry(saved.SavedRandom, "legacy state"),
    "UnsavedSplitter": _entry(saved.UnsavedSplitter, "name"),
    "Summary": _entry(
        Statistics,
        "n_samples n_dropped precision x_mean y_mean scatter features targets notes "
        "weight_norm=known_norm rounded heaviest",
    ),
    "Rounded": _entry(Rounded, "norms exact error"),
    "Mean": _entry(Mean, "weight origin offset"),
    "Gram": _entry(Gram, "xx xy yy"),
    "SparseGram": _entry(SparseGram, "spans weight counts pairs xx xy yy slopes squares"),
    "Triangle": _entry(Triangle, "r qty rss"),
    "Schema": _entry(
        Schema, "width ndim names dims sizes coordinates title fields blocks numbers formula"
    ),
    "Formula": _entry(
        Formula, "terms left offset has_intercept is_least_squares text_columns numbers levels"
    ),
    "Term": _entry(Term, "name variables is_penalised is_band cells places origin"),
    "Variable": _entry(Variable, "name kind expression size basis"),
    "Polynomial": _entry(Polynomial, "centres norms"),
    "Spline": _entry(Spline, "low high coef"),
    "Block": _entry(Block, "name schema"),
    "Field": _entry(Field, "name length levels is_slope"),
    "Coordinate": _entry(Coordinate, "name dims values is_level"),
    "Solution": _entry(
        Solution,
        "alpha solver n_samples n_dropped features targets penalty coef intercept plan path "
        "iterated selection summary=statistics n_iter notes means x_mean has_lags positive "
        "heaviest fixed_effects classes components bands kernel "
        "eliminated glm smooths parts part_of",
    ),
    "GroupedSolution": _entry(
        GroupedSolution,
        "keys features targets penalty alphas criterion per_target fits stacked own fills has_lags "
        "sample_dim notes plan",
    ),
    "Keys": _entry(Keys, "names levels places cells group_of_cell"),
    "Fits": _entry(Fits, "alpha coef intercept errors n_samples means unestimated"),
    "Stacked": _entry(Stacked, "summaries=statistics steps curves"),
    "Summaries": _entry(
        StatisticsStack, "n_samples n_dropped weight weight_norm heaviest origin offset xx xy yy"
    ),
    "Classes": _entry(Classes, "labels multilabel temperature"),
    "GLMFit": _entry(
        GLMFit, "family deviance null_deviance has_lone_row has_offset tuning class_weights"
    ),
    "Tuning": _entry(Tuning, "criterion alpha bands left_out error"),
    "Components": _entry(Components, "number criterion"),
    "BandFit": _entry(
        BandFit,
        "bands factors candidate_of is_off band_df n_free=n_unpenalised rss y_squares "
        "noise_variance column_variances criterion errors per_target notice scoring "
        "variance_errors",
    ),
    "Bands": _entry(Bands, "names band_of"),
    "Penalty": _entry(
        Penalty,
        "fit_intercept standardize factors rotation standardized level_spans given_factors "
        "variances slope_spans",
    ),
    "FixedEffects": _entry(FixedEffects, "spans references empty absorbed"),
    "Selection": _entry(
        Selection, "criterion errors fold_errors per_target on_edge scoring own_errors by_reml"
    ),
    "RidgePath": _entry(RidgePath, "alphas fit=_source y_ndim=_y_ndim stored_coef=_stored_coef"),
    "IteratedPath": _entry(
        IteratedPath,
        "alphas fit=_source y_ndim=_y_ndim stored_coef=_stored_coef sums=_sums "
        "coefficients=_coefficients",
    ),
    "EliminatedPath": _entry(
        EliminatedPath, "alphas fit=_source y_ndim=_y_ndim stored_coef=_stored_coef sums=_sums"
    ),
    "Eliminated": _entry(Eliminated, "unlisted estimated figures errors"),
    "Figures": _entry(Figures, "df rss y_squares noise_variance estimated"),
    "PathSums": _entry(PathSums, "df rss gcv y_squares estimated"),
    "PathCoefficients": _entry(PathCoefficients, "alphas coef intercept errors tolerance spread"),
    "Decomposition": _entry(Decomposition, "spectrum basis accuracy"),
    "TridiagonalDecomposition": _entry(
        TridiagonalDecomposition, "spectrum basis accuracy factor_of_gram cross columns norms"
    ),
    "Tridiagonal": _entry(Tridiagonal, "reflectors reflector_sizes diagonal below"),
    "DeferredPrimal": _entry(DeferredPrimal, "summary=statistics penalty tolerance keeps_basis"),
    "DeferredLevels": _entry(DeferredLevels, "summary=statistics penalty tolerance keeps_basis"),
    "DeferredDual": _entry(DeferredDual, "products weights targets tolerance basis"),
    "DeferredSparse": _entry(DeferredSparse, "rows weights targets penalty tolerance keeps_basis"),
    "Withheld": _entry(Withheld, ""),
    "RowProducts": _entry(
        RowProducts, "matrix squared covariates fit_intercept precision n_columns n_large"
    ),
    "Spectrum": _entry(
        Spectrum, "singular_values projections residual n_samples n_free=n_unpenalised removed"
    ),
    "Removed": _entry(Removed, "count targets"),
    "Basis": _entry(Basis, _BASIS),
    "RotatedBasis": _entry(RotatedBasis, f"{_BASIS} rotation inner_whitener"),
    "Accuracy": _entry(Accuracy, "squared noise tolerance reach y_norms leftover null_reach floor"),
    "Plan": _entry(Plan, "passes reasons"),
    "PassPlan": _entry(
        PassPlan,
        "name axis shape n_bytes edges blocks tile concurrency slots round_size memory budget "
        "decodes where reasons repeats",
    ),
    "KernelFit": _entry(
        KernelFit, "expansion signal_variance log_likelihood posterior gamma_errors"
    ),
    "KernelPath": _entry(KernelPath, "alphas spectrum=_of y_ndim=_y_ndim"),
    "Kernel": _entry(Kernel, "name gamma degree coef0 origin function"),
    "Expansion": _entry(Expansion, "kernel rows coef intercept positions"),
    "KernelPosterior": _entry(KernelPosterior, "weights means lower vectors values"),
    "LandmarkPosterior": _entry(LandmarkPosterior, "lower fit"),
}
