"""The ways to train across sites. Each is written once, against Flower's Grid."""
