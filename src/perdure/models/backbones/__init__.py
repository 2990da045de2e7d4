"""Backbones: from voxel features to features at every level of a grid's pyramid."""
