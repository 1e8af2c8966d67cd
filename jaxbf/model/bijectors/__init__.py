"""Bijectors: for each kind of prior, coordinates on the real line and a way to draw."""

from jaxbf.model.bijectors.base import Bijector, Centring, Elementwise, Point
from jaxbf.model.bijectors.bounded import Integer
from jaxbf.model.bijectors.choice import (
    bijector_of,
    density_bijector,
    follows_centring,
    innermost,
    is_exact,
)
from jaxbf.model.bijectors.circular import Circular
from jaxbf.model.bijectors.location_scale import LocationScale
from jaxbf.model.bijectors.order_statistics import OrderStatistics

__all__ = [
    "Bijector",
    "Centring",
    "Circular",
    "Elementwise",
    "Integer",
    "LocationScale",
    "OrderStatistics",
    "Point",
    "bijector_of",
    "density_bijector",
    "follows_centring",
    "innermost",
    "is_exact",
]
