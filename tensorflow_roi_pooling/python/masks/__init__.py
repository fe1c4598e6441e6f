"""Pasting masks: `api` prepares the raw op's inputs, for `native` or for `portable`."""
