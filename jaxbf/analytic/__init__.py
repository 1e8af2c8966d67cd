"""Evidence in closed form, and the default Bayes factors that reduce to one dimension."""
