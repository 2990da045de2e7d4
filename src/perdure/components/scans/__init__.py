"""Scans and datasets of scans: reading, checking and preparing them."""
