"""The stages of an export, a check and a verification."""
