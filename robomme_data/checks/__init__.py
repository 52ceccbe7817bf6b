"""Looking at a source or an output without changing it: `inspect` and `verify`."""
