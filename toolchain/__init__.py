"""ptebuild's code. The public names are in `ptebuild`."""

__version__ = "0.3.0"
