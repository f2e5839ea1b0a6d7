"""Acquisition of the modulations that come down to two levels on one axis: OQPSK, GMSK, NRZ and FSK."""
