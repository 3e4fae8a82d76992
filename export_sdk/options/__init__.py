"""The config, its files and values, and the specs that users type."""
