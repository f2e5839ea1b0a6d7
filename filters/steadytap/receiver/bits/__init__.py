"""From the symbols of any demodulator to bits: labels, differential decoding, and the search for a sync word."""
