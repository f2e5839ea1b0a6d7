"""The subcommands. Each module has one `command`."""
