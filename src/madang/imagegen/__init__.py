"""The `image_generate` tool, and the providers that make and edit pictures."""
