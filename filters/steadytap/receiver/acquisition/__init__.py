"""A stretch of baseband to a hypothesis (clock, carrier, equalizer), and the tests that it is true."""
