"""Clips of posed frames with 3D boxes: their format, their checks, and how they are made."""
