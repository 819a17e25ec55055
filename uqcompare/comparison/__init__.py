"""Comparing methods on the same splits: the jobs, the statistics and the report."""
