"""What two instruments put between the recordings, and how it is taken out."""
