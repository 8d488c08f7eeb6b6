"""The coordinator's side: it runs the `rounds`, reports `scores`, and ends with a `handover`."""
