"""Find, load, check, edit and fingerprint the config of a run."""
