"""A package, so that the one that Opacus installs under this name does not hide it."""
