"""The Steadytap client, sample sources and the `steadytap` command."""
