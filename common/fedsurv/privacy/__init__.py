"""Privacy noise, and the masks that hide one site's share of a sum."""
