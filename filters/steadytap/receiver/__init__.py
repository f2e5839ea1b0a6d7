"""The receiver: from what a radio delivers to symbols, around the adaptive core."""
