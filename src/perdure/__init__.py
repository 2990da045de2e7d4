"""Perdure: retraining, evaluation and promotion of 4D perception models."""

__version__ = "0.1.0"
