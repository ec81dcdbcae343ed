"""Statistics on arrays. Most are sums that add across sites, and a result made from their total."""
