"""Route handlers. They only move messages."""
