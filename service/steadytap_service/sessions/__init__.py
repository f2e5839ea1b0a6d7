"""Sessions in memory: their filters, writers and watchers, and which of them are loaded."""
