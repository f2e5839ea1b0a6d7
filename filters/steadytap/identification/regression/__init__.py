"""Fitting the weights of one model to recordings that line up."""
