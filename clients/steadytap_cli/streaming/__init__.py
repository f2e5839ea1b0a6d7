"""The parts of `steadytap stream`: its configuration, feeding the source, the output file and the figures."""
