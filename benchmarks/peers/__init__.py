"""What jaxbf is measured against."""
