"""The checks of a model that no estimator makes: its priors, its rounding and its NaNs."""
