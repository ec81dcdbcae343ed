"""A site's home folder: its keys, policy, approvals, ledger, runs and audit log."""
