"""Sparse 3D convolution: voxel grids, engines and layers."""
