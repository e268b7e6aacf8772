"""The release. It has its own module so that no module needs to import the package's root."""

__version__ = "0.4.0"
