"""Pages that the UI serves, and that can also be saved as one file."""
