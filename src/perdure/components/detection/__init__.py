"""The detection task: DetAny4D on clips."""
