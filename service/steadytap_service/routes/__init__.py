"""Route handlers, which only move messages, and what stands before and around all of them."""
