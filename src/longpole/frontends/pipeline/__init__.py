"""Reads `longpole.yaml`, and compiles it to a program."""
