"""Real servers on loopback, and the drivers by which the contract suite talks through them."""
