"""Charts: for each kind of prior, coordinates on the real line and a way to draw."""

from jaxbf.model.charts.base import Chart, Frame, Point
from jaxbf.model.charts.bounded import Integer
from jaxbf.model.charts.choice import chart_of, innermost
from jaxbf.model.charts.location_scale import LocationScale

__all__ = ["Chart", "Frame", "Integer", "LocationScale", "Point", "chart_of", "innermost"]
