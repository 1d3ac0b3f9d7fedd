"""Records what runs change, and takes it back."""
