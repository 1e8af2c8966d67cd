"""Where and how work runs: compiled programs, drivers, threads, devices and chunks."""
