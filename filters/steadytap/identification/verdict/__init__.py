"""What a result means, in plain words."""
