"""Constellations and pulse shapes, and the demapper that weighs a symbol against them."""
