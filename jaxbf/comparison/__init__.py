"""Bayes factors, model probabilities and information criteria."""
