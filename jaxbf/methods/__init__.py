"""The estimators, their shared stages, and `evidence`."""
