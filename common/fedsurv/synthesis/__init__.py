"""Synthetic patients. In the private generator only ``release`` reads real rows."""
