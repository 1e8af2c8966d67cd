"""The steps of the estimators, as pure functions of a density. They know no models or devices."""
