"""The compiled parts of the automatic update. `schedule.py` runs them."""
