"""The interface of a source, and what sources of several kinds share."""
