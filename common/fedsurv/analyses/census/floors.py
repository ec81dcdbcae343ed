"""The smallest groups of patients, at all sites together."""

# A sum over fewer than this would describe them too closely.
FEWEST_PATIENTS = 5
# The smallest count, other than zero, that a report shows.
SMALLEST_CELL = 10
