"""Writers of the policy folders. They are never handed an annotation."""
