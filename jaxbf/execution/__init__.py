"""Lays work over chunks, threads and devices."""
