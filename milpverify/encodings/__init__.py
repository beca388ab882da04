"""Networks, regions, goals and costs as rows of a linear model."""
