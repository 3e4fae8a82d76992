"""What any program needs from its host, each in one place: logs, scratch folders, files, text and JSON."""
