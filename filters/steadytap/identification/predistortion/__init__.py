"""The inverse of an amplifier, from a model of it."""
