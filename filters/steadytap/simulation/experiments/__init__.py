"""The experiments of the two papers, for `steadytap reproduce`."""
