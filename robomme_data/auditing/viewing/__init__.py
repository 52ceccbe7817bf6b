"""`view`: one episode in Rerun."""
