"""Below the routes: the memory that connections may take, and noticing those that have stalled or vanished."""
