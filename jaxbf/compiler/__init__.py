"""Turns a density written for one draw into a fast one for a block of draws."""
