"""Architectures that are evaluated as a stack: the built-in one, users' modules, Bayesian ones.

The leading axis of every tensor here runs over the slices of a stack. In shapes, S counts slices,
n rows, d parameters, K targets and W network outputs.
"""
