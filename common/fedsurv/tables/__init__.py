"""Tables as hospitals export them. Each gives the cohort that was meant, or a message that says why not."""
