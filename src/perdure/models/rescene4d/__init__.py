"""ReScene4D: instance masks that span all the scans of a sequence."""
