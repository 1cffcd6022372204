"""The statistics of windows of rows, merged from pieces.

Nothing is ever subtracted, so a value that has left a window leaves no rounding behind. Each
window is cut at an anchor that it shares with its neighbours. What lies before the anchor is a
running merge backwards from it, and the rest is a running merge forwards.
"""

from dataclasses import replace

import numpy as np

from dridge.core.arrays import Indices, Mask, Vector
from dridge.summaries.stacked import StatisticsStack


def decay(ages: Indices, halflife: float) -> Vector:
    return 0.5 ** (ages / halflife)


def running(stack: StatisticsStack, kept: Vector) -> StatisticsStack:
    """Member i merged with the result for member i − 1, whose weights are multiplied by kept[i].

    Pairs are merged first, so that it takes two merges a member, in few batches. The counts of
    rows are not multiplied.
    """
    count = len(stack)
    if count == 1:
        return stack
    first = slice(0, count - 1, 2)
    second = slice(1, count, 2)
    later = slice(2, count, 2)
    pairs = _followed_by(stack[first], kept[second], stack[second])
    pairs = running(pairs, kept[first] * kept[second])
    result = stack.blank(count)
    result[:1] = stack[:1]
    result[second] = pairs
    result[later] = _followed_by(pairs[: (count - 1) // 2], kept[later], stack[later])
    return result


def _followed_by(earlier: StatisticsStack, kept: Vector, later: StatisticsStack) -> StatisticsStack:
    # A row that has faded must not stay on as the origin.
    return (earlier if (kept == 1).all() else earlier.scaled(kept).recentred()) + later


def of_windows(
    pieces: StatisticsStack, edges: Indices, starts: Indices, stops: Indices, halflife: float
) -> StatisticsStack:
    """Of the rows from each start to its stop. Both ascend, and are among the `edges`.

    Piece i has the rows from edges[i] to edges[i + 1], with weights as they are at its end.
    """
    anchors = _anchors(starts, stops)
    anchor = anchors[np.searchsorted(anchors, starts)]
    first, last = np.searchsorted(edges, [starts, stops])

    # Only the pieces that a window starts with, or that lead to an anchor, go backwards.
    ends = edges[1 : np.searchsorted(edges, anchors[-1]) + 1]
    ages = anchors[np.searchsorted(anchors, ends)] - ends
    aged = pieces[: len(ends)].scaled(decay(ages, halflife))
    backwards = running(aged[::-1], (ages > 0)[::-1].astype(np.float64))[::-1]
    before = backwards[first.clip(max=len(ends) - 1)]
    del aged, backwards

    kept = np.where(np.isin(edges[:-1], anchors), 0, decay(np.diff(edges), halflife))
    after = running(pieces, kept)[last - 1].scaled((stops > anchor).astype(np.float64))
    windows = before.scaled(np.where(starts < anchor, decay(stops - anchor, halflife), 0)) + after
    return replace(
        windows,
        n_samples=within(pieces.n_samples, first, last),
        n_dropped=within(pieces.n_dropped, first, last),
    )


def _anchors(starts: Indices, stops: Indices) -> Indices:
    """Each is the stop of the first window that starts after the anchor before."""
    anchors = []
    window = 0
    while window < len(stops):
        anchors.append(stops[window])
        window = int(np.searchsorted(starts, stops[window], "right"))
    return np.array(anchors)


def within(counts: Indices | Mask, first: Indices, last: Indices) -> Indices:
    """The sum of the `counts` from each of the `first` up to each of the `last`."""
    sums = np.append(0, np.cumsum(counts))
    return sums[last] - sums[first]
