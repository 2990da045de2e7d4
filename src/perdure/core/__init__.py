"""Records, geometry and errors that every other layer builds on."""
