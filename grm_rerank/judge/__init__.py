"""A reading -> verdicts -> a Pick: route, trust, decide."""
