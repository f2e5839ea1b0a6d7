"""What a band holds: its clocks, the shape of its spectrum, and the modulation on which the receiver locks."""
