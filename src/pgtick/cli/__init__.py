"""Commands, settings and the demo."""
