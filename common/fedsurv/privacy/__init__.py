"""Privacy noise, the masks that hide one site's share of a sum, and the tags that vouch for its total."""
