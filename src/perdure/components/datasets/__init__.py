"""Datasets of rescans: scan folders, 3RScan and ScanNet."""
