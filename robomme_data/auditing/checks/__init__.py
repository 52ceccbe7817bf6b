"""One file for each check of the audit, and the measurements that they share."""
