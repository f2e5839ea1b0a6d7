"""Sessions on disk: the store, and the checkpoints that go into it."""
