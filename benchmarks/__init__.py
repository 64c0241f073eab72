"""Side-by-side timings of sbesv and its peers; `make bench` runs them."""
