"""The receiver's compiled stages."""
