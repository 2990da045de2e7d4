"""Generated rooms, for the demo and for tests."""
