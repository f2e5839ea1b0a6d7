"""Batch identification: from two recordings to a model."""
