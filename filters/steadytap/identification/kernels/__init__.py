"""The compiled passes over a whole recording."""
