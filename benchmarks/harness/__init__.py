"""Runs, times, stores and draws measurements. It knows no models."""
