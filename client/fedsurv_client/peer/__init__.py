"""``fedsurv-site peer``: a site that listens and dials, and takes its turn at adding."""
