"""Finding the signals in a recording, and the settings that receive them."""
