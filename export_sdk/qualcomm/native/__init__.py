"""Qualcomm's native libraries, which run only in a child process with a time limit."""
