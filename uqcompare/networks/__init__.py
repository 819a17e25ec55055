"""Networks that are evaluated and trained as a stack, with their likelihoods and optimisers.

The leading axis of every tensor here runs over the slices of a stack. In shapes, S counts slices,
n rows, d parameters, K targets and W network outputs.
"""
