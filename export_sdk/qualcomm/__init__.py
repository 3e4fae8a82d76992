"""Chips, checks, commands, lowering and quantisation for Qualcomm's targets."""
