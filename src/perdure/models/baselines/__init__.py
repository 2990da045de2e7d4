"""The baselines of the ReScene4D paper, on the same network and losses."""
