"""Show one episode in Rerun, with what a sampler picks. Start reading at `view.py`."""
