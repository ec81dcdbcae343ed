"""Adding up the sites' shares, step by step. A coordinator does it, and so does each peer in its turn."""
