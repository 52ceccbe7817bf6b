"""The file layout of each kind of policy folder. The writers here are never given an annotation."""
