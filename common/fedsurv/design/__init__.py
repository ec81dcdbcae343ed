"""From a cohort's values to the design matrix that every model sees."""
