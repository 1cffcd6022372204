"""The passes that solvers and models share: summarise, gather, count, predict and score."""
