"""The `steadytap` command, with its live sources and its reports."""
