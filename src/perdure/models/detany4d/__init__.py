"""DetAny4D: steady 3D boxes from video."""
