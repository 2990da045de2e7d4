"""Grids of trainings, run by Ray Tune. No other package imports Ray."""
