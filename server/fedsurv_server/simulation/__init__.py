"""Rehearsing a study on one table. The only part of the server that uses the client."""
