"""History samplers, which pick steps before anything is decoded."""
