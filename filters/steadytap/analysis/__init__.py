"""Looking at signals and results: spectra, figures of merit, and the views that the page and reports draw."""
