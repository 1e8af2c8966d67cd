"""The sections of the suite. Each has `tasks(quick, hardware)`, `summary(rows)` and `draw(rows)`.

Importing a section and listing its tasks must make no JAX array, which would claim the device.
"""
