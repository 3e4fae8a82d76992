"""Names from a model stay text wherever they are shown."""


def safe(text: object) -> str:
    """One line in which control characters, newlines too, are spelt out and so cannot act."""
    text = str(text)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
