"""The policy folders. Each writes and reads its own files, and is never handed an annotation."""
