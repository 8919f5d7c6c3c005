"""Numerical routines on arrays. Nothing here knows about frames or formulas."""
