"""Gates and floors: typed figures in, verdicts out."""
