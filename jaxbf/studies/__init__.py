"""Many simulated data sets: run, store and summarise."""
