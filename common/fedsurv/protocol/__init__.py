"""Every request that a coordinator can make, and every reply that a site can give."""
