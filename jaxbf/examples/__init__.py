"""The case studies that `python -m jaxbf` runs."""
