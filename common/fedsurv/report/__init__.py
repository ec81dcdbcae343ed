"""``report.html``: one file that needs no network."""

REPORT_FILE = "report.html"
