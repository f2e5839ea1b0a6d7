"""Snapshots, and the migrations that open those of earlier releases."""
