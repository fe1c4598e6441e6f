"""Live comparisons with the libraries that `make test-peers` installs."""
