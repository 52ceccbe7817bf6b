"""History windows: samplers that pick steps before anything is decoded, and the rollout buffer."""

from robomme_data.history import samplers, token_drop  # noqa: F401 - so that `Sampler.from_json` finds them
