"""Models and data, and the target that the estimators see."""
