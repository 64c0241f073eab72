"""Score normalisation, calibration, metrics and plots."""
