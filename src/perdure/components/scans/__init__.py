"""Single scans: reading, checking, aligning and preparing them."""
