"""The hospital link: Flower messages over one gRPC stream with mutual TLS, dialled by the site."""

import os

# Read when gRPC is first imported. Child processes exec at once, so its fork handlers only get in the way.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
