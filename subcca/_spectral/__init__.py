"""``Moments`` in; whitened cross-covariances and their subspaces out. No rows."""
