"""The HTML report, which compares runs with each other and with published scores."""
