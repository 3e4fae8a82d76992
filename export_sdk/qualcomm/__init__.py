"""Qualcomm's targets: the chips, their findings, the vendor's commands and its native libraries."""
