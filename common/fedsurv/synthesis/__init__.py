"""Synthetic patients. In the private generator only ``statistics`` reads real rows."""
