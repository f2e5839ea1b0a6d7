"""Samples to clean baseband: blanker, IQ balance, tuner and resampler, notch."""
