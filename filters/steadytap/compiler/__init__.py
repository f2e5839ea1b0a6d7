"""What the compiled code is built with: compiler settings, vectors, records and bundles. No signal processing."""
