"""Work over data sets: workers, clusters, stored results and reports."""
