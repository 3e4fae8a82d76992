"""The calls behind the commands, one module each."""
