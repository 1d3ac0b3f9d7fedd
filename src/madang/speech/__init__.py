"""Turning voice notes into text and text into speech, through a provider or on this machine."""
