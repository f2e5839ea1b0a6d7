"""Where and when there is power: spectrograms, the bands that stand out in them, and bare carriers."""
