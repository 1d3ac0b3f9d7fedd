"""What the config says about each account, and who may talk to it."""
