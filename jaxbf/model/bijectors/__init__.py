"""Bijectors: for each kind of prior, coordinates on the real line and a way to draw."""

from jaxbf.model.bijectors.base import Bijector, Centring, Elementwise, Point
from jaxbf.model.bijectors.bounded import Integer
from jaxbf.model.bijectors.choice import bijector_of, density_bijector, innermost, is_exact
from jaxbf.model.bijectors.location_scale import LocationScale

__all__ = [
    "Bijector",
    "Centring",
    "Elementwise",
    "Integer",
    "LocationScale",
    "Point",
    "bijector_of",
    "density_bijector",
    "innermost",
    "is_exact",
]
