"""The studies behind `results/`, and the scripts that make their networks. See docs/experiments.md."""
