"""History samplers, which pick steps before anything is decoded."""

# Defining a sampler is what lets `Sampler.from_json` find it.
from robomme_data.samplers import frame_samp, oracles, recency, recurrent, token_drop  # noqa: F401
