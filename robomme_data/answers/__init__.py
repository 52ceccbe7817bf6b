"""The answer stream: its tables, and what can be learned from them."""
