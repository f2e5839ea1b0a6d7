"""Constellations and pulse shapes, shared by the receiver and the simulation."""
